package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Show which build this is",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return a.print(thisBuild()) },
	}
}

// A build says what the binary was made of.
type build struct {
	// Version is the module's, which names the commit unless that has a tag.
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	b := build{Version: "unknown", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
	}
	return b
}

func (b build) String() string {
	return fmt.Sprintf("keelson %s, %s, %s\n", b.Version, b.Go, b.Platform)
}
