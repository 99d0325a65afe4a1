package driver

import "testing"

func TestWithoutNoise(t *testing.T) {
	const (
		echo    = `{"level":"info","msg":"recognized and used environment variable","variable-value":"secret"}` + "\n"
		oldEcho = "I | pkg/flags: recognized and used environment variable ETCD_X=secret\n"
		routine = `{"level":"info","msg":"starting"}` + "\n"
		cause   = `{"level":"fatal","msg":"no space left"}` + "\n"
		systemd = "etcd.service: Failed"
	)
	for log, want := range map[string]string{
		echo + routine + cause + routine + systemd: cause + systemd,
		echo + oldEcho + routine + systemd:         routine + systemd,
		"":                                         "",
	} {
		if got := withoutNoise(log); got != want {
			t.Errorf("%q became %q, want %q", log, got, want)
		}
	}
}
