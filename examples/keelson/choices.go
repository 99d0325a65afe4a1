package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// This file remembers a cluster's choices in the PKI directory, as the values of flags.

const (
	choicesFile   = "keelson.json"
	choicesFormat = 1
)

type choices struct {
	Format int               `json:"format"`
	Flags  map[string]string `json:"flags"`
}

// A choice marks a flag that is remembered, and says how. None holds a secret: one that
// names a file is remembered by its path.
type choice string

const (
	plainChoice choice = "plain"
	pathChoice  choice = "path"

	choiceAnnotation = "choice"
)

// remember marks some of a command's flags. An empty value forgets one.
func remember(flags *pflag.FlagSet, kind choice, names ...string) {
	for _, name := range names {
		f := flags.Lookup(name)
		f.Annotations = map[string][]string{choiceAnnotation: {string(kind)}}
		f.Value = &chosenValue{Value: f.Value}
	}
}

// A chosenValue keeps the text that its flag was given.
type chosenValue struct {
	pflag.Value
	text string
}

func (v *chosenValue) Set(text string) error {
	if v.text = text; text == "" {
		return nil
	}
	return v.Value.Set(text)
}

func (a *app) choicesPath() string { return filepath.Join(a.flags.pki, choicesFile) }

func (a *app) readChoices() (map[string]string, error) {
	var stored choices
	data, err := os.ReadFile(a.choicesPath())
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &stored)
	}
	switch {
	case stored.Format > choicesFormat:
		return nil, fmt.Errorf("%s has format %d, which takes a later Keelson", a.choicesPath(), stored.Format)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
	case err != nil:
		return nil, fmt.Errorf("%s: %w; repair or remove it", a.choicesPath(), err)
	case stored.Format < 1 || stored.Flags == nil:
		return nil, fmt.Errorf("%s names no format or no flags; repair or remove it", a.choicesPath())
	}
	flags := map[string]string{}
	maps.Copy(flags, stored.Flags)
	return flags, nil
}

// recallChoices gives a command the remembered values of the flags that its line leaves out.
func (a *app) recallChoices(cmd *cobra.Command) error {
	// The kubelets' layouts are others than etcd's.
	concernsEtcd := cmd.Flags().Lookup("client-roles") != nil || cmd.Flags().Lookup("etcd-user") != nil
	if !concernsEtcd {
		return nil
	}
	remembered, err := a.readChoices()
	if err != nil {
		return err
	}
	a.newChoices = givenChoices(cmd.Flags())
	// Another issuer takes the place of all that was said of the last.
	for _, selector := range []string{"cfssl-server", "cfssl-config", "pairs"} {
		value, given := a.newChoices[selector]
		for name := range remembered {
			ofIssuer := strings.HasPrefix(name, "cfssl-") || name == "pairs"
			if given && value != remembered[selector] && ofIssuer && !cmd.Flags().Changed(name) {
				a.newChoices[name] = ""
			}
		}
	}
	for name, value := range remembered {
		f := cmd.Flags().Lookup(name)
		if _, overridden := a.newChoices[name]; overridden || f == nil || f.Annotations[choiceAnnotation] == nil {
			continue
		}
		if err := f.Value.Set(value); err != nil {
			return fmt.Errorf("--%s=%s, from %s: %w; give it anew, or as --%[1]s= to forget it", name, value, a.choicesPath(), err)
		}
	}
	return nil
}

// givenChoices returns the choices on the command line, as they are to be remembered.
func givenChoices(flags *pflag.FlagSet) map[string]string {
	given := map[string]string{}
	flags.Visit(func(f *pflag.Flag) {
		value, isChoice := f.Value.(*chosenValue)
		if !isChoice {
			return
		}
		text := value.text
		if f.Annotations[choiceAnnotation][0] == string(pathChoice) && text != "" {
			text, _ = filepath.Abs(text)
		}
		holdsLogin := f.Name == "cfssl-server" && strings.Contains(text, "@")
		isPipe := strings.HasPrefix(text, "/dev/") || strings.HasPrefix(text, "/proc/")
		if holdsLogin || isPipe {
			text = ""
		}
		given[f.Name] = text
	})
	return given
}

// storeChoices remembers the new choices, if the PKI directory is there.
func (a *app) storeChoices() error {
	if _, err := os.Stat(a.flags.pki); err != nil || len(a.newChoices) == 0 {
		return nil //nolint:nilerr // no job has made it
	}
	old, err := a.readChoices() // a restore may have brought some
	if err != nil {
		return err
	}
	flags := maps.Clone(old)
	maps.Copy(flags, a.newChoices)
	maps.DeleteFunc(flags, func(_, value string) bool { return value == "" })
	if maps.Equal(old, flags) {
		return nil
	}
	data, _ := json.MarshalIndent(choices{choicesFormat, flags}, "", "  ") // no field can fail
	staged := filepath.Join(a.flags.pki, "."+choicesFile)
	if err := os.WriteFile(staged, append(data, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(staged, a.choicesPath())
}
