package main

import (
	"context"
	"io"
)

// connectors is all the glue that Keelson needs: it is a transport.Connector,
// from which transport.NewRelay makes a Transport.
type connectors map[string]connector

func connectorsOf(cfg config) connectors {
	all := connectors{}
	for _, h := range cfg.Hosts {
		all[h.Name] = newConnector(h, cfg.SSHOptions)
	}
	return all
}

func (c connectors) Put(ctx context.Context, host, path string, content io.Reader) error {
	return c[host].putFile(ctx, content, path)
}

func (c connectors) Fetch(ctx context.Context, host, path string, w io.Writer) error {
	return c[host].fetchFile(ctx, path, w)
}

func (c connectors) Run(ctx context.Context, host, command string) error {
	return c[host].executeCommand(ctx, command)
}
