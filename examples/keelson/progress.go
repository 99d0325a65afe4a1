package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	// running lists the work that is under way, and transfers holds how far that has come.
	running   []task
	began     map[task]time.Time
	transfers map[task]keelson.Event
	// silence fires when nothing has been printed for a while.
	silence *time.Timer

	// The rest is used only on a terminal.
	width   int
	display *mpb.Progress
	spinner *mpb.Bar
	caption atomic.Value
	bars    map[task]*mpb.Bar
}

type task struct{ host, action string }

// longestSilence is how long a command may print nothing before it says what it is doing.
const longestSilence = 9 * time.Second

func newProgress(out io.Writer) *progress {
	p := &progress{out: out, began: map[task]time.Time{}, transfers: map[task]keelson.Event{}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silence = time.AfterFunc(longestSilence, p.remind)
	if isTerminal(out) && os.Getenv("TERM") != "dumb" {
		p.startDisplay()
	}
	return p
}

func (p *progress) startDisplay() {
	p.display, p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(22)), map[task]*mpb.Bar{}
	p.width, p.out = widthOf(p.out), p.display
	p.caption.Store("")
	p.spinner = p.display.New(0, mpb.SpinnerStyle().PositionLeft(), mpb.BarWidth(1), mpb.BarFillerTrim(),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return fmt.Sprint(" ", p.caption.Load()) })))
}

func (p *progress) show(e keelson.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	p.track(e)
	if e.Kind != keelson.Progress {
		p.silence.Reset(longestSilence)
	}
	switch {
	case p.display != nil:
		p.draw(e)
	case e.Kind != keelson.Progress:
		fmt.Fprintln(p.out, e)
	}
}

func (p *progress) track(e keelson.Event) {
	t := task{e.Host, e.Action}
	switch e.Kind {
	case keelson.Started:
		p.running, p.began[t] = append(p.running, t), time.Now()
	case keelson.Progress:
		p.transfers[t] = e
	case keelson.Finished, keelson.Failed:
		if i := slices.Index(p.running, t); i >= 0 {
			p.running = slices.Delete(p.running, i, i+1)
		}
		delete(p.transfers, t)
	case keelson.Info:
	}
}

// remind says what is under way.
func (p *progress) remind() {
	p.mu.Lock()
	text := "still working"
	if len(p.running) > 0 {
		text = "still at " + p.describe(p.running[len(p.running)-1])
	}
	p.mu.Unlock()
	p.show(keelson.Event{Kind: keelson.Info, Action: text})
}

// describe gives a task with its time so far, or for a transfer its bytes and the time left.
func (p *progress) describe(t task) string {
	const mebibyte = 1 << 20
	elapsed, e := time.Since(p.began[t]), p.transfers[t]
	switch {
	case e.Done > 0 && e.Done < e.Total:
		left := time.Duration(float64(elapsed) * float64(e.Total-e.Done) / float64(e.Done))
		return fmt.Sprintf("%s (%d of %d MiB, %v left)", t, e.Done/mebibyte, e.Total/mebibyte, left.Round(time.Second))
	case e.Done > 0:
		return fmt.Sprintf("%s (%d MiB, %v)", t, e.Done/mebibyte, elapsed.Round(time.Second))
	}
	return fmt.Sprintf("%s (%v)", t, elapsed.Round(time.Second))
}

// whileReading says now and then that the hosts are still being read, until stop is called.
func whileReading(out io.Writer) (stop func()) {
	began, done := time.Now(), make(chan struct{})
	var reminders sync.WaitGroup
	reminders.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(longestSilence):
				fmt.Fprintf(out, "still reading (%v)\n", time.Since(began).Round(time.Second))
			}
		}
	})
	return func() {
		close(done)
		reminders.Wait()
	}
}

func (p *progress) draw(e keelson.Event) {
	t := task{e.Host, e.Action}
	switch e.Kind {
	case keelson.Started:
	case keelson.Progress:
		if p.bars[t] == nil {
			bar, err := p.display.Add(e.Total, mpb.BarStyle().Build(), mpb.BarRemoveOnComplete(),
				mpb.AppendDecorators(decor.CurrentKibiByte("% 5.1f "), decor.AverageETA(decor.ET_STYLE_GO, decor.WC{W: 6, C: decor.DindentRight}), decor.Name(t.String())))
			if err != nil {
				return // the display ends with its terminal, but the work goes on
			}
			p.bars[t] = bar
		}
		p.bars[t].SetCurrent(e.Done)
	case keelson.Finished, keelson.Failed:
		if bar := p.bars[t]; bar != nil {
			bar.Abort(true)
			delete(p.bars, t)
		}
		fallthrough
	default:
		// An echoed ^C moves the cursor, so that the display's own erasing falls short.
		fmt.Fprintf(p.out, "\r\x1b[K%s\n", fold(e.String(), p.width))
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
	p.closed = true
	p.silence.Stop()
	if p.display == nil {
		return
	}
	for _, bar := range p.bars {
		bar.Abort(true)
	}
	p.spinner.Abort(true)
	p.display.Wait()
}

func (t task) String() string { return keelson.Event{Host: t.host, Action: t.action}.String() }
