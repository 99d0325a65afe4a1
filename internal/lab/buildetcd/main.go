//go:build lab

// Buildetcd fills the user's cache with the etcd archives that the lab needs.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/keelson/keelson/internal/lab"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	_, err := lab.BuildEtcd(ctx, func(s string) { fmt.Fprintln(os.Stderr, "lab:", s) })
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}
