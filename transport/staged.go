package transport

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/shell"
)

// A Connector is the least that an installer may have to reach hosts: it has no
// standard input and no dialling. Its methods are called concurrently. One that
// outlasts its context is abandoned.
type Connector interface {
	// Put stores content in a new file on the host.
	Put(ctx context.Context, host, path string, content io.Reader) error
	// Fetch copies a file of the host to w.
	Fetch(ctx context.Context, host, path string, w io.Writer) error
	// Run runs a command line, and fails if it does. It may run as another user
	// than Put and Fetch, as long as that user is root.
	Run(ctx context.Context, host, command string) error
}

// Staged returns the [Transport] that a [Connector] makes. Each call passes its
// input and output through a directory of mode 0700 below tmp ("/tmp" if empty),
// and removes it afterwards; that takes six calls of the connector. A program
// that is killed in between leaves the directory, named keelson-stage-*, behind.
//
// It dials from this machine. A [Relay] needs no route to the hosts' services, and
// half as many calls.
func Staged(c Connector, tmp string) Shell {
	return Shell{Exec: func(ctx context.Context, host, command string, stdin io.Reader, stdout, stderr io.Writer) error {
		s, err := openStage(ctx, c, host, tmp)
		if err != nil {
			return err
		}
		defer func() { _ = s.remove(ctx) }() // the directory is private, and the outcome stands
		return s.exec(ctx, command, stdin, stdout, stderr)
	}}
}

const (
	// pieceSize bounds one Put, as a connector may hold its content in memory.
	pieceSize = 1 << 20
	// piecesAtOnce hides a link's delay, and stays well under sshd's ten sessions.
	piecesAtOnce = 4
	// connectorGrace is how long a connector's call may outlast its context before it is abandoned.
	connectorGrace = 250 * time.Millisecond
)

// A stage is a private directory on one host, through which calls pass.
type stage struct {
	connector Connector
	host, dir string
	// serial numbers the calls and the connections.
	serial atomic.Int64

	mu sync.Mutex
	// spent lists the calls whose files the next one removes.
	spent []int64
}

func openStage(ctx context.Context, c Connector, host, tmp string) (*stage, error) {
	tmp = cmp.Or(tmp, "/tmp")
	if !path.IsAbs(tmp) || strings.Trim(tmp, alphanumeric+"/._-") != "" {
		return nil, fmt.Errorf(`the staging directory %q must be an absolute path of letters, digits and "._-"`, tmp)
	}
	s := &stage{connector: c, host: host, dir: path.Join(tmp, "keelson-stage-"+rand.Text())}
	if err := s.put(ctx, s.dir+".owner", nil); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if err := s.run(ctx, shell.MakeStage(s.dir)); err != nil {
		_ = s.remove(ctx)
		return nil, fmt.Errorf("making a staging directory in %s: %w", tmp, err)
	}
	return s, nil
}

func (s *stage) put(ctx context.Context, name string, data []byte) error {
	return within(ctx, connectorGrace, func() error { return s.connector.Put(ctx, s.host, name, bytes.NewReader(data)) })
}

// fetch may write to w after it has been abandoned.
func (s *stage) fetch(ctx context.Context, name string, w io.Writer) error {
	return within(ctx, connectorGrace, func() error { return s.connector.Fetch(ctx, s.host, name, w) })
}

func (s *stage) run(ctx context.Context, command string) error {
	return within(ctx, connectorGrace, func() error { return s.connector.Run(ctx, s.host, command) })
}

// tidy runs a command that cleans up, even after a cancellation.
func (s *stage) tidy(ctx context.Context, command string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return s.run(ctx, command)
}

func (s *stage) remove(ctx context.Context) error { return s.tidy(ctx, shell.RemoveStage(s.dir)) }

// errNotSent marks the failure of a call that did not come to run.
var errNotSent = errors.New("sending the command")

// exec is an [ExecFunc] for the stage's host.
func (s *stage) exec(ctx context.Context, command string, stdin io.Reader, stdout, stderr io.Writer) error {
	call := s.serial.Add(1)
	stem := fmt.Sprintf("%s/%d", s.dir, call)
	defer s.markSpent(call)
	compressed, err := s.send(ctx, stem, io.MultiReader(strings.NewReader(command+"\n"), stdin))
	if err != nil {
		return fmt.Errorf("%w: %w", errNotSent, err)
	}
	if err := s.run(ctx, shell.RunStage(s.dir, call, compressed, s.takeSpent())); err != nil {
		return err
	}
	return s.fetchReply(ctx, stem+".reply", stdout, stderr)
}

func (s *stage) markSpent(call int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spent = append(s.spent, call)
}

func (s *stage) takeSpent() []int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	spent := s.spent
	s.spent = nil
	return spent
}

// send puts a call's input on the host. More than a piece is compressed, if the host can undo that.
func (s *stage) send(ctx context.Context, stem string, input io.Reader) (compressed bool, err error) {
	first, err := io.ReadAll(io.LimitReader(input, pieceSize))
	if err != nil {
		return false, err
	}
	if len(first) < pieceSize {
		return false, s.put(ctx, stem+".in", first)
	}
	compressed = s.run(ctx, shell.HasGzip) == nil
	pieces := &pieceWriter{stage: s, stem: stem, free: make(chan []byte, piecesAtOnce+1)}
	pieces.puts, pieces.ctx = errgroup.WithContext(ctx)
	pieces.puts.SetLimit(piecesAtOnce)
	input = io.MultiReader(bytes.NewReader(first), input)
	if compressed {
		zw, _ := gzip.NewWriterLevel(pieces, gzip.BestSpeed) // the level is valid
		_, err = io.Copy(zw, input)
		err = cmp.Or(err, zw.Close())
	} else {
		_, err = io.Copy(pieces, input)
	}
	pieces.flush()
	return compressed, cmp.Or(pieces.puts.Wait(), err)
}

// A pieceWriter puts what is written to it in numbered files. It blocks while the
// puts are behind, so that whoever reads the source sees true progress.
type pieceWriter struct {
	stage *stage
	stem  string
	puts  *errgroup.Group
	ctx   context.Context
	piece []byte
	count int
	// free holds the buffers of the pieces that have been put.
	free chan []byte
}

func (w *pieceWriter) Write(p []byte) (int, error) {
	if len(w.piece)+len(p) > pieceSize {
		w.flush()
	}
	if w.piece == nil {
		select {
		case w.piece = <-w.free:
		default:
			w.piece = make([]byte, 0, pieceSize)
		}
	}
	w.piece = append(w.piece, p...)
	return len(p), context.Cause(w.ctx)
}

func (w *pieceWriter) flush() {
	if len(w.piece) == 0 {
		return
	}
	name, data := fmt.Sprintf("%s.in%06d", w.stem, w.count), w.piece
	w.piece = nil
	w.count++
	w.puts.Go(func() error {
		err := w.stage.put(w.ctx, name, data)
		if err == nil { // an abandoned put may still read it
			w.free <- data[:0]
		}
		return err
	})
}

// fetchReply splits the file that [shell.RunStage] left into the two streams.
func (s *stage) fetchReply(ctx context.Context, name string, stdout, stderr io.Writer) error {
	r, w := io.Pipe()
	split := make(chan error, 1)
	go func() {
		reply := bufio.NewReader(r)
		var n int64
		_, err := fmt.Fscanln(reply, &n)
		if err == nil {
			_, err = io.CopyN(stderr, reply, n)
		}
		if err == nil {
			_, err = io.Copy(stdout, reply)
		}
		r.CloseWithError(err)
		split <- err
	}()
	err := s.fetch(ctx, name, w)
	return cmp.Or(err, errors.Join(w.Close(), <-split))
}
