// Command peers is two ends that call each other over loopback, through package client or a peer of it. In
// each, a handler runs beside the others and may block.
//
// For each line "CALLERS SIZE BULK NANOSECONDS" that the suite sends, so many goroutines at each end make calls
// of that size: for that long, or while one end sends the other BULK bytes. The answer is "CALLS RATE P50 P99".
package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wharf/wharf/bench/servers/work"
)

const (
	pieceSize = 64 << 10
	// With many callers only one call in timedEvery is timed, since reading the clock costs as much as a tenth of one.
	timedEvery = 16
)

// An end calls the other, which echoes.
type end interface {
	// call returns a reply that is the caller's to keep.
	call(request []byte) ([]byte, error)
	// transfer sends a piece so many times, and returns when all have arrived.
	transfer(piece []byte, times int) error
}

func main() {
	work.Main(func(o work.Options) error {
		connect := map[string]func() ([2]end, error){"": withWharf, "net": withNet, "net/rpc": withRPC, "grpc-go": withGRPC}[o.Variant]
		ends, err := connect()
		if err != nil {
			return err
		}
		return work.Obey(o.Addr, func(suite net.Conn) error { return obey(suite, ends) })
	})
}

func obey(suite net.Conn, ends [2]end) error {
	for {
		var (
			callers, size, bulk int
			duration            time.Duration
			running             errgroup.Group
			over                atomic.Bool
			calls               atomic.Int64
		)
		if _, err := fmt.Fscanln(suite, &callers, &size, &bulk, &duration); err != nil {
			return nil // The suite has gone, or was only checking that we listen.
		}
		began, times := time.Now(), make([][]time.Duration, 2*callers)
		for i := range times {
			running.Go(func() error {
				n, err := callUntil(&over, ends[i%2], i, size, min(callers, timedEvery), &times[i])
				calls.Add(n)
				return err
			})
		}
		running.Go(func() error {
			defer over.Store(true)
			if bulk > 0 {
				return ends[0].transfer(make([]byte, pieceSize), bulk/pieceSize)
			}
			time.Sleep(duration)
			return nil
		})
		if err := running.Wait(); err != nil {
			return err
		}
		rate := float64(calls.Load()) / time.Since(began).Seconds()
		// The worse direction counts. Otherwise the one that the transfer delays less would have most samples.
		var median, tail time.Duration
		for direction := range 2 {
			var all []time.Duration
			for i := direction; i < len(times); i += 2 {
				all = append(all, times[i]...)
			}
			slices.Sort(all)
			median = max(median, all[len(all)/2])
			tail = max(tail, all[len(all)*99/100])
		}
		fmt.Fprintln(suite, calls.Load(), rate, median.Seconds()*1e6, tail.Seconds()*1e6)
	}
}

func callUntil(over *atomic.Bool, e end, caller, size, every int, times *[]time.Duration) (calls int64, _ error) {
	request := make([]byte, size)
	for ; calls == 0 || !over.Load(); calls++ {
		binary.BigEndian.PutUint64(request, uint64(caller)<<40|uint64(calls))
		var began time.Time
		if calls%int64(every) == 0 {
			began = time.Now()
		}
		if reply, err := e.call(request); err != nil || !bytes.Equal(reply, request) {
			return calls, fmt.Errorf("got %.40q and error %w", reply, err)
		}
		if !began.IsZero() {
			*times = append(*times, time.Since(began))
		}
	}
	return calls, nil
}

// socketPair returns the two ends of a TCP connection.
func socketPair() (dialed, accepted net.Conn, err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	if dialed, err = net.Dial("tcp", l.Addr().String()); err == nil {
		accepted, err = l.Accept()
	}
	return dialed, accepted, err
}
