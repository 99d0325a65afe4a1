package doctor

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/keelson/keelson/transport"
)

// avoiding is a Transport that gives up at once on the hosts that the survey could not
// reach. Each of a recovery's many reads would otherwise wait for them anew.
type avoiding struct {
	transport.Transport

	mu sync.Mutex
	// unreachable holds each such host's error. It grows only until the survey has ended.
	unreachable map[string]error
	surveyed    bool
}

// endSurvey returns the hosts that will be avoided.
func (a *avoiding) endSurvey() map[string]error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.surveyed = true
	return a.unreachable
}

func (a *avoiding) avoids(host string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.unreachable[host]
}

func (a *avoiding) Read(ctx context.Context, host string, qs ...transport.Query) ([]transport.Info, error) {
	if err := a.avoids(host); err != nil {
		return nil, err
	}
	infos, err := a.Transport.Read(ctx, host, qs...)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.surveyed && ctx.Err() == nil && errors.Is(err, transport.ErrUnreachable) {
		if a.unreachable == nil {
			a.unreachable = map[string]error{}
		}
		a.unreachable[host] = err
	}
	return infos, err
}

func (a *avoiding) Write(ctx context.Context, host string, files ...transport.File) error {
	if err := a.avoids(host); err != nil {
		return err
	}
	return a.Transport.Write(ctx, host, files...)
}

func (a *avoiding) Run(ctx context.Context, host string, c transport.Cmd) error {
	if err := a.avoids(host); err != nil {
		return err
	}
	return a.Transport.Run(ctx, host, c)
}

func (a *avoiding) Dial(ctx context.Context, host, addr string) (net.Conn, error) {
	if err := a.avoids(host); err != nil {
		return nil, err
	}
	return a.Transport.Dial(ctx, host, addr)
}
