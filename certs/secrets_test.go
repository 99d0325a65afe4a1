package certs_test

import (
	"bytes"
	"crypto/ecdsa"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/keelson/keelson"
	"github.com/keelson/keelson/certs"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/transport/transporttest"
)

// leaks returns the forms of a key that occur in a text.
func leaks(t *testing.T, text, keyPEM string) (found []string) {
	scalar := must(must(pki.ParseKey([]byte(keyPEM), ""))(t).(*ecdsa.PrivateKey).Bytes())(t)
	for form, needle := range map[string]string{
		"PEM":         strings.Split(keyPEM, "\n")[1],
		"PEM's bytes": strings.Trim(fmt.Sprintf("%d", []byte(keyPEM[40:70])), "[]"),
		"PEM in JSON": base64.StdEncoding.EncodeToString([]byte(keyPEM))[60:100],
		"raw":         string(scalar),
		"hexadecimal": hex.EncodeToString(scalar),
	} {
		if strings.Contains(text, needle) {
			found = append(found, form)
		}
	}
	return found
}

func TestNoSecretReachesALogEventErrorPlanOrArgumentList(t *testing.T) {
	const passphrase, password = "open-sesame-1", "hunter-two-2"
	w, ca := leftByKubespray(t)
	w.spec.Passphrase = passphrase
	w.listed("w1").Connection.Password = password
	var out bytes.Buffer
	log := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.AddSync(&out), zap.DebugLevel))
	show := func(v any) {
		text, _ := json.Marshal(v) // what cannot be marshalled cannot leak that way
		fmt.Fprintf(&out, "%v\n%+v\n%#v\n%s\n", v, v, v, text)
	}
	keys := w.keyHolders()
	run := func(plan *keelson.Plan) {
		show(plan)
		result, err := plan.Apply(t.Context(), keelson.ApplyOptions{Logger: log, OnEvent: func(e keelson.Event) { show(e) }})
		show(result)
		show(err)
		maps.Copy(keys, w.keyHolders())
	}
	// Keys where certificates belong, so that parsers have secrets to quote.
	w.Host("w1").WriteFile(dir+"node-w1.pem", w.read("w1", dir+"node-w1-key.pem"), 0o644)
	w.Host("cp1").WriteFile(dir+"node-cp1-key.pem", w.read("cp1", dir+"node-cp1-key.pem")[:150], 0o600)
	show(w.audit())
	for _, h := range must(certs.Inspect(t.Context(), w.Hosts, w.spec))(t).Hosts {
		show(h)
		show(h.Pairs[0].Key)
	}
	run(w.planAdopt(certs.AdoptOptions{RemoveStrayKeys: true}))
	w.spec.Rekey = true
	w.Intercept(transporttest.FailAfter(func(c transporttest.Call) bool { return c.Op == "write" && c.Host == "etcd1" }))
	run(w.plan())
	w.spec.CACert = ca.keyPEM()
	_, err := certs.PlanSync(t.Context(), w.Hosts, w.spec)
	show(err)
	show(w.Calls())

	mentions(t, out.String(), "injected fault", "remove stray keys", "new keys were asked for")
	for key, hosts := range keys {
		if strings.Contains(key, "END") {
			equal(t, fmt.Sprint("leaks of a key on ", hosts), leaks(t, out.String(), key), nil)
		}
	}
	for _, secret := range []string{passphrase, password} {
		equal(t, "occurrences of "+secret, strings.Count(out.String(), secret), 0)
	}
	show(ca.keyPEM())
	equal(t, "forms that the search finds when a key is shown", len(leaks(t, out.String(), string(ca.keyPEM()))), 2)
}
