// Package kubeconfig reads the certificates in a kubeconfig, and replaces them
// without disturbing anything else in the file.
package kubeconfig

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"path"

	"go.yaml.in/yaml/v3"
)

// A Source is PEM text that a kubeconfig embeds or names. Both fields are empty if it does neither.
type Source struct {
	// Data is the embedded text, decoded.
	Data []byte
	// File is the path of the text, unless that is embedded.
	File string
}

// Given reports whether the kubeconfig has the text or names its file.
func (s Source) Given() bool { return s.Data != nil || s.File != "" }

// An Entry is a cluster or a user.
type Entry struct {
	// Current reports that the current context names it.
	Current bool
	// Cert is a cluster's CA or a user's certificate, and Key a user's key.
	Cert, Key Source
}

// A Config is what a kubeconfig says of certificates.
type Config struct{ Clusters, Users []Entry }

type document struct {
	Clusters []struct {
		Name    string
		Cluster struct {
			File string    `yaml:"certificate-authority"`
			Data yaml.Node `yaml:"certificate-authority-data"`
		}
	}
	Users []struct {
		Name string
		User struct {
			File    string    `yaml:"client-certificate"`
			Data    yaml.Node `yaml:"client-certificate-data"`
			KeyFile string    `yaml:"client-key"`
			KeyData yaml.Node `yaml:"client-key-data"`
		}
	}
	Contexts []struct {
		Name    string
		Context struct{ Cluster, User string }
	}
	Current string `yaml:"current-context"`
}

// errSyntax stands in for the parser's errors, which may quote a secret.
var errSyntax = errors.New("not a kubeconfig in YAML or JSON")

// Parse reads the kubeconfig at a path, against which relative paths in it are resolved.
func Parse(name string, data []byte) (Config, error) {
	var d document
	if yaml.Unmarshal(data, &d) != nil {
		return Config{}, errSyntax
	}
	if len(d.Clusters) == 0 {
		return Config{}, errors.New("the kubeconfig has no cluster")
	}
	var cluster, user string
	for _, c := range d.Contexts {
		if c.Name == d.Current {
			cluster, user = c.Context.Cluster, c.Context.User
		}
	}
	var config Config
	for _, c := range d.Clusters {
		ca, err := source(name, c.Cluster.File, &c.Cluster.Data)
		if err != nil {
			return Config{}, fmt.Errorf("cluster %q: %w", c.Name, err)
		}
		config.Clusters = append(config.Clusters, Entry{Current: c.Name == cluster, Cert: ca})
	}
	for _, u := range d.Users {
		cert, certErr := source(name, u.User.File, &u.User.Data)
		key, keyErr := source(name, u.User.KeyFile, &u.User.KeyData)
		if certErr != nil || keyErr != nil {
			return Config{}, fmt.Errorf("user %q: %w", u.Name, errBase64)
		}
		config.Users = append(config.Users, Entry{Current: u.Name == user, Cert: cert, Key: key})
	}
	return config, nil
}

var errBase64 = errors.New("its embedded data is not base64")

func source(kubeconfig, file string, embedded *yaml.Node) (Source, error) {
	if embedded.Alias != nil {
		embedded = embedded.Alias
	}
	if embedded.Value != "" && embedded.ShortTag() != "!!null" {
		data, err := base64.StdEncoding.DecodeString(embedded.Value)
		if err != nil {
			return Source{}, errBase64
		}
		return Source{Data: data}, nil
	}
	if file != "" && !path.IsAbs(file) {
		file = path.Join(path.Dir(kubeconfig), file)
	}
	return Source{File: file}, nil
}

// Rewrite returns a kubeconfig in which edit has changed each embedded CA and client
// certificate. Every other byte stays, unless a changed value was spread over lines or had
// escapes: then the file is formatted anew, with all its fields and comments.
func Rewrite(data []byte, edit func(pem []byte) []byte) ([]byte, error) {
	var root yaml.Node
	if yaml.Unmarshal(data, &root) != nil {
		return nil, errSyntax
	}
	verbatim := true
	out := data
	for _, n := range embeddedCerts(&root) {
		old, err := base64.StdEncoding.DecodeString(n.Value)
		if err != nil {
			return nil, errBase64
		}
		edited := edit(old)
		if bytes.Equal(old, edited) {
			continue
		}
		value := base64.StdEncoding.EncodeToString(edited)
		var replaced bool
		out, replaced = replaceValue(out, n, value)
		verbatim = verbatim && replaced
		n.Value = value
	}
	if verbatim {
		return out, nil
	}
	return yaml.Marshal(&root)
}

// replaceValue replaces a scalar that stands whole on its line, and reports whether it did.
func replaceValue(data []byte, n *yaml.Node, value string) ([]byte, bool) {
	lines := bytes.SplitAfter(data, []byte("\n"))
	if n.Line > len(lines) {
		return data, false
	}
	line := lines[n.Line-1]
	if bytes.Count(line, []byte(n.Value)) != 1 {
		return data, false
	}
	lines[n.Line-1] = bytes.Replace(line, []byte(n.Value), []byte(value), 1)
	return bytes.Join(lines, nil), true
}

// embeddedCerts returns the values under n that hold certificates.
func embeddedCerts(n *yaml.Node) []*yaml.Node {
	var found []*yaml.Node
	for i, child := range n.Content {
		isValue := n.Kind == yaml.MappingNode && i%2 == 1
		if !isValue || !holdsCerts(n.Content[i-1].Value) {
			found = append(found, embeddedCerts(child)...)
			continue
		}
		if child.Alias != nil {
			child = child.Alias
		}
		if child.ShortTag() != "!!null" {
			found = append(found, child)
		}
	}
	return found
}

func holdsCerts(key string) bool {
	return key == "certificate-authority-data" || key == "client-certificate-data"
}
