//go:build lab

package etcd_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson/keelson/internal/lab"
)

// An access is one read or write of a register. No value is written twice.
type access struct {
	key, value string
	writes     bool
}

// registers is the model that a history must fit.
var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(access).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		a := input.(access)
		return a.writes || a.value == state, a.value
	},
}

// A history records what clients asked of the members, and were told.
type history struct {
	began time.Time
	stop  func()

	mu  sync.Mutex
	ops []porcupine.Operation
}

// unanswered is the time of return of a write that failed, which may yet take effect.
const unanswered = math.MaxInt64

// record starts a client inside each host. It calls that host's member alone, also during a partition.
func (c *labCluster) record(seed uint64, hosts ...*lab.Host) *history {
	ctx, cancel := context.WithCancel(c.t.Context())
	var clients sync.WaitGroup
	h := &history{began: time.Now(), stop: func() { cancel(); clients.Wait() }}
	for id, host := range hosts {
		client, random := c.client(host), rand.New(rand.NewPCG(seed, uint64(id)))
		clients.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				a := access{key: fmt.Sprint("register-", random.IntN(8)), value: fmt.Sprint(id, "-", i), writes: random.IntN(3) == 0}
				_ = h.try(ctx, id, client, a) // it is in the history if it matters
				time.Sleep(30 * time.Millisecond)
			}
		})
	}
	c.t.Cleanup(h.stop)
	return h
}

// insist repeats an access on the first host until it is answered.
func (c *labCluster) insist(h *history, a access) {
	client := c.client(c.hosts[0])
	c.eventually(func() error { return h.try(c.t.Context(), len(c.hosts), client, a) })
}

func (h *history) try(ctx context.Context, id int, client *clientv3.Client, a access) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	op := porcupine.Operation{ClientId: id, Call: int64(time.Since(h.began)), Return: unanswered}
	request := clientv3.OpGet(a.key)
	if a.writes {
		request = clientv3.OpPut(a.key, a.value)
	}
	reply, err := client.Do(ctx, request)
	if err == nil {
		op.Return = int64(time.Since(h.began))
	}
	if !a.writes {
		if err != nil {
			return err
		}
		a.value = ""
		for _, kv := range reply.Get().Kvs {
			a.value = string(kv.Value)
		}
	}
	op.Input = a
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, op)
	return err
}

// check ends the clients, and says whether the history is linearizable and how long it is.
func (h *history) check() (porcupine.CheckResult, int) {
	h.stop()
	read := map[string]bool{}
	for _, op := range h.ops {
		if a := op.Input.(access); !a.writes {
			read[a.value] = true
		}
	}
	// A failed write that nobody read fits at the very end, and would only slow the search.
	ops := slices.DeleteFunc(h.ops, func(op porcupine.Operation) bool {
		return op.Return == unanswered && !read[op.Input.(access).value]
	})
	return porcupine.CheckOperationsTimeout(registers, ops, time.Minute), len(ops)
}
