//go:build lab && long

package doctor_test

import (
	"testing"

	"github.com/keelson/keelson/internal/lab"
)

func TestMain(m *testing.M) {
	lab.ServeExamples(map[string]func(){"recover": ExamplePlanRecover})
	m.Run()
}

func TestLabExample(t *testing.T) {
	l := lab.New(t, lab.Options{})
	o := outage{l.BootKubeadm(t, lab.KubeadmOptions{}), l}
	o.Expire(t, lab.Expiry{})
	l.RunExample(t, "recover")
	o.wantRecovered(t)
}
