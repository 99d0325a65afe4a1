package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson"
)

// A planFunc plans a command's job, given its arguments.
type planFunc func(ctx context.Context, t *target, args []string) (*keelson.Plan, error)

// planned makes cmd plan, show, ask and apply. Unless cmd says otherwise, it
// takes no arguments.
func (a *app) planned(cmd *cobra.Command, plan planFunc) *cobra.Command {
	return a.action(cmd, func(ctx context.Context, t *target, args []string) error {
		stop := whileReading(a.stderr)
		p, err := plan(ctx, t, args)
		stop()
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		return a.carryOut(ctx, p)
	})
}

// A report is what a command that only reads has found.
type report interface {
	fmt.Stringer
	OK() bool
}

// reported makes cmd print a report, and exit with 3 if that is not OK.
func (a *app) reported(cmd *cobra.Command, inspect func(ctx context.Context, t *target, args []string) (report, error)) *cobra.Command {
	return a.action(cmd, func(ctx context.Context, t *target, args []string) error {
		stop := whileReading(a.stderr)
		r, err := inspect(ctx, t, args)
		stop()
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		if err := a.print(r); err != nil || r.OK() {
			return err
		}
		return &exitError{status: exitProblem}
	})
}

func (a *app) action(cmd *cobra.Command, do func(context.Context, *target, []string) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.connected(cmd.Context(), func(t *target) error {
			if isTerminal(a.stderr) {
				fmt.Fprintln(a.stderr, "Reading the hosts...")
			}
			return do(cmd.Context(), t, args)
		})
	}
	return cmd
}

// An outcome is all that a command with a plan prints under --json.
type outcome struct {
	Plan *keelson.Plan `json:"plan"`
	// Result is null if the plan was not applied.
	Result *keelson.Result `json:"result"`
	Error  string          `json:"error,omitempty"`
}

// String leaves out the plan, which a person has seen by then.
func (o outcome) String() string {
	if o.Result == nil || o.Plan.Empty() && len(o.Result.Notes) == 0 && len(o.Result.Endpoints) == 0 {
		return ""
	}
	return o.Result.String()
}

func (a *app) carryOut(ctx context.Context, plan *keelson.Plan) error {
	asks := !a.flags.plan && !a.flags.yes && !plan.Empty() && plan.Err() == nil
	if !a.flags.json {
		_ = say(a.stdout, a.withFlags(plan))
	} else if asks {
		_ = say(a.stderr, a.withFlags(plan))
	}
	out := outcome{Plan: plan}
	err := plan.Err()
	if asks {
		err = a.confirm(ctx)
	}
	switch {
	case plan.Cleanup != nil && !a.flags.plan:
		var cleanupErr error
		out.Result, cleanupErr = a.cleanUp(ctx, plan)
		err = errors.Join(err, cleanupErr)
	case err != nil:
	case !a.flags.plan:
		out.Result, err = a.apply(ctx, plan)
		// Hosts that were changed have the choices, even if others failed. A snapshot makes none.
		if out.Result.Changed || err == nil && len(out.Result.Snapshots) == 0 {
			if err := a.storeChoices(); err != nil {
				a.warn("the choices are not remembered: " + err.Error())
			}
		}
	case len(plan.Skipped) > 0:
		err = errors.New("the plan skips hosts")
	}
	if err != nil {
		out.Error = err.Error()
	}
	return errors.Join(a.print(out), a.brief(ctx, out, err))
}

// cleanUp deletes the scratch data that a refused plan found, if the operator agrees.
func (a *app) cleanUp(ctx context.Context, refused *keelson.Plan) (*keelson.Result, error) {
	if a.flags.yes {
		return a.apply(ctx, refused.Cleanup)
	}
	if a.flags.json {
		_ = say(a.stderr, refused.Cleanup.String())
	}
	if err := a.confirm(ctx); err != nil {
		return nil, err
	}
	return a.apply(ctx, refused.Cleanup)
}

func (a *app) apply(ctx context.Context, plan *keelson.Plan) (*keelson.Result, error) {
	progress := newProgress(a.stderr)
	defer progress.close()
	defer context.AfterFunc(ctx, func() {
		progress.show(keelson.Event{Kind: keelson.Info, Action: "stopping safely; interrupt again to quit at once"})
	})()
	return plan.Apply(ctx, keelson.ApplyOptions{OnEvent: progress.show})
}

// brief returns the last word on a run. It does not repeat what the plan or
// the result has listed.
func (a *app) brief(ctx context.Context, out outcome, err error) error {
	switch {
	case err == nil:
		return nil
	case out.Plan.Err() != nil && out.Result != nil && !a.flags.json:
		return errors.New("refused; nothing but scratch data was touched")
	case out.Plan.Err() != nil && !a.flags.json:
		return errors.New("refused; nothing was changed")
	case ctx.Err() != nil && out.Result != nil:
		return fmt.Errorf("%w; run the same command again to finish", context.Cause(ctx))
	case out.Result == nil || a.flags.json:
		return err
	}
	listed := out.String()
	for line := range strings.Lines(err.Error()) {
		if !strings.Contains(listed, strings.TrimSpace(line)) {
			return err
		}
	}
	var failed []string
	for _, h := range out.Result.Hosts {
		if h.Err != nil {
			failed = append(failed, h.Host)
		}
	}
	if len(failed) == 0 {
		return err
	}
	return fmt.Errorf("failed on %s", strings.Join(failed, ", "))
}

// print writes a result as text or as JSON.
func (a *app) print(v fmt.Stringer) error {
	if !a.flags.json {
		return say(a.stdout, a.withFlags(v))
	}
	enc := json.NewEncoder(a.stdout)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}
