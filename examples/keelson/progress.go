package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/keelson/keelson"
)

// A progress shows events: as a line each, and on a terminal with bars below
// for the work that is under way.
type progress struct {
	mu     sync.Mutex
	out    io.Writer
	closed bool

	// The rest is used only on a terminal.
	display *mpb.Progress
	spinner *mpb.Bar
	caption atomic.Value
	running []task
	bars    map[task]*mpb.Bar
}

type task struct{ host, action string }

func newProgress(out io.Writer) *progress {
	p := &progress{out: out}
	if isTerminal(out) && os.Getenv("TERM") != "dumb" {
		p.startDisplay()
	}
	return p
}

func (p *progress) startDisplay() {
	p.display, p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(30)), map[task]*mpb.Bar{}
	p.out = p.display
	p.caption.Store("")
	p.spinner = p.display.New(0, mpb.SpinnerStyle().PositionLeft(), mpb.BarWidth(1), mpb.BarFillerTrim(),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return fmt.Sprint(" ", p.caption.Load()) })))
}

func (p *progress) show(e keelson.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
	case p.display != nil:
		p.draw(e)
	case e.Kind != keelson.Progress:
		fmt.Fprintln(p.out, e)
	}
}

func (p *progress) draw(e keelson.Event) {
	t := task{e.Host, e.Action}
	switch e.Kind {
	case keelson.Started:
		p.running = append(p.running, t)
	case keelson.Progress:
		if p.bars[t] == nil {
			bar, err := p.display.Add(e.Total, mpb.BarStyle().Build(), mpb.BarRemoveOnComplete(),
				mpb.AppendDecorators(decor.CurrentKibiByte("% 5.1f "), decor.Name(t.String())))
			if err != nil {
				return // the display ends with its terminal, but the work goes on
			}
			p.bars[t] = bar
		}
		p.bars[t].SetCurrent(e.Done)
	case keelson.Finished, keelson.Failed:
		if i := slices.Index(p.running, t); i >= 0 {
			p.running = slices.Delete(p.running, i, i+1)
		}
		if bar := p.bars[t]; bar != nil {
			bar.Abort(true)
			delete(p.bars, t)
		}
		fallthrough
	default:
		// An echoed ^C moves the cursor, so that the display's own erasing falls short.
		fmt.Fprintf(p.out, "\r\x1b[K%v\n", e)
	}
	switch n := len(p.running); n {
	case 0:
		p.caption.Store("")
	case 1:
		p.caption.Store(p.running[0].String())
	default:
		p.caption.Store(fmt.Sprintf("%s (and %d more)", p.running[0], n-1))
	}
}

func (p *progress) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.display == nil {
		return
	}
	for _, bar := range p.bars {
		bar.Abort(true)
	}
	p.spinner.Abort(true)
	p.display.Wait()
}

func (t task) String() string { return keelson.Event{Host: t.host, Action: t.action}.String() }
