package transport

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/shell"
)

// A relayConn is a connection that [shell.Relay] holds open on a host. Its user has the
// other end of a pipe, which gives it deadlines.
type relayConn struct {
	stage *stage
	name  string
	far   net.Conn
}

// addressPart matches a host or a port that every login shell takes as one plain word.
var addressPart = regexp.MustCompile(`^[\w:][\w.:-]*$`)

func (r *Relay) dialFrom(ctx context.Context, host, addr string) (net.Conn, error) {
	target, port, err := net.SplitHostPort(addr)
	if err != nil || !addressPart.MatchString(target) || !addressPart.MatchString(port) {
		return nil, fmt.Errorf("%q is not a host and a port", addr)
	}
	s, err := r.stageOn(ctx, host, true)
	if err != nil {
		return nil, err
	}
	c := &relayConn{stage: s, name: fmt.Sprint("c", s.serial.Add(1))}
	err = s.run(ctx, c.command("open", target, port))
	if err != nil {
		err = r.explain(ctx, c, err)
		_ = s.tidy(ctx, c.command("close"))
		return nil, fmt.Errorf("dial %s: %w", addr, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		return nil, context.Cause(r.life)
	}
	var near net.Conn
	near, c.far = net.Pipe()
	r.tasks.Go(func() { c.carry(r.life) })
	return near, nil
}

// explain returns why a connection could not be opened, as the host has it.
func (r *Relay) explain(ctx context.Context, c *relayConn, cause error) error {
	said, err := c.fetch(ctx, "error")
	if err != nil {
		r.distrust(ctx, c.stage)
		_, reopenErr := r.stageOn(ctx, c.stage.host, false)
		return cmp.Or(reopenErr, cause)
	}
	line, _, _ := strings.Cut(printable(string(said)), "\n")
	line = strings.TrimPrefix(line, c.stage.dir+"/relay: ")
	if strings.Contains(line, "neither") || strings.Contains(line, "setsid") {
		return fmt.Errorf("the host cannot relay a connection (%s): %w", line, errors.ErrUnsupported)
	}
	return errors.New(cmp.Or(line, cause.Error()))
}

func (c *relayConn) command(verb string, args ...string) string {
	return strings.Join(append([]string{"sh", c.stage.dir + "/relay", verb, c.name}, args...), " ")
}

// fetch returns one of the connection's files.
func (c *relayConn) fetch(ctx context.Context, name string) ([]byte, error) {
	content := &boundedBuffer{limit: 2 * shell.RelayPiece}
	if err := c.stage.fetch(ctx, path.Join(c.stage.dir, c.name, name), content); err != nil {
		return nil, err
	}
	return content.buf.Bytes(), nil
}

// carry moves bytes both ways until either end closes, and then closes the other.
func (c *relayConn) carry(life context.Context) {
	ctx, stop := context.WithCancel(life)
	defer stop()
	context.AfterFunc(ctx, func() { _ = c.far.Close() })
	written := make(chan []byte, 16)
	var loops sync.WaitGroup
	loops.Go(func() {
		defer close(written)
		buf := make([]byte, 32<<10)
		for {
			n, err := c.far.Read(buf)
			if err != nil {
				return
			}
			written <- bytes.Clone(buf[:n])
		}
	})
	loops.Go(func() {
		c.receive(ctx)
		stop()
	})
	// After a failed send, what the other end said before it closed may still be on its way.
	if c.send(ctx, written) == nil {
		stop()
	}
	for range written {
		stop()
	}
	stop()
	loops.Wait()
	if life.Err() == nil { // otherwise the whole stage is about to go
		_ = c.stage.tidy(ctx, c.command("close"))
	}
}

// send passes on what the user writes, as much as there is with each call.
func (c *relayConn) send(ctx context.Context, written <-chan []byte) error {
	const (
		linger       = 2 * time.Millisecond
		maxInCommand = 6 << 10
		tlsHandshake = 0x16
	)
	var opening []byte
	for data := range written {
		time.Sleep(linger)
		for range len(written) {
			data = append(data, <-written...)
		}
		if len(opening) == 0 {
			opening = data
		}
		// Other users of the host can see a command, so only TLS may travel in one. That saves a put.
		var args []string
		if len(data) > 0 && opening[0] == tlsHandshake && len(data) <= maxInCommand {
			args = []string{base64.StdEncoding.EncodeToString(data)}
		} else if err := c.stage.put(ctx, path.Join(c.stage.dir, c.name+".up"), data); err != nil {
			return err
		}
		if err := c.stage.run(ctx, c.command("send", args...)); err != nil {
			return err
		}
	}
	return nil
}

// receive hands the user what arrives, until that ends or cannot be fetched.
func (c *relayConn) receive(ctx context.Context) {
	for segment, offset := 0, 0; ; {
		state, data, err := c.poll(ctx, segment, offset)
		if err == nil && len(data) > 0 {
			_, err = c.far.Write(data)
		}
		offset += len(data)
		drained := len(data) < shell.RelayPiece
		switch {
		case err != nil, drained && state == "last":
			return
		case drained && state == "full":
			segment, offset = segment+1, 0
		}
	}
}

func (c *relayConn) poll(ctx context.Context, segment, offset int) (state string, data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	err = c.stage.run(ctx, c.command("poll", strconv.Itoa(segment), strconv.Itoa(offset)))
	if err != nil {
		return "", nil, err
	}
	reply, err := c.fetch(ctx, "reply")
	line, data, _ := bytes.Cut(reply, []byte("\n"))
	return string(line), data, err
}
