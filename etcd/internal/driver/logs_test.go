package driver

import (
	"strings"
	"testing"
)

func TestExcerpt(t *testing.T) {
	const (
		echo    = `{"level":"info","msg":"recognized and used environment variable","variable-value":"secret"}` + "\n"
		oldEcho = "I | pkg/flags: recognized and used environment variable ETCD_X=secret\n"
		routine = `{"level":"info","msg":"starting"}` + "\n"
		cause   = `{"level":"fatal","msg":"no space left"}` + "\n"
		systemd = "etcd.service: Failed"
		crash   = "panic: no way on\n"
		frame   = "example.org/server.(*Server).apply(0xc0001, {0x1, 0x2})\n\texample.org/server@v3.6.0/server.go:20 +0x4c\n"
	)
	for log, want := range map[string]string{
		echo + routine + cause + routine + systemd:                                 cause + systemd,
		echo + oldEcho + routine + systemd:                                         routine + systemd,
		crash + "\ngoroutine 7 [running]:\n" + strings.Repeat(frame, 20) + systemd: crash + systemd,
		crash + strings.TrimSpace(frame):                                           strings.TrimSpace(crash),
		strings.Repeat(routine, 40) + systemd:                                      strings.Repeat(routine, linesQuoted-1) + systemd,
		"":                                                                         "",
	} {
		if got := excerpt(log); got != want {
			t.Errorf("%q became %q, want %q", log, got, want)
		}
	}
}
