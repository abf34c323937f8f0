// Package work is what the suite's servers have in common: their flags, the work that a message
// asks for, and the framing that wharf's peers leave to their users.
package work

import (
	"crypto/sha256"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"time"
)

// A framed message's first byte says what to do with it. Any other message is sent back at once.
const (
	Sleep     = 'S' // block for SleepTime, then reply
	Compute   = 'C' // call Burn, then reply
	Async     = 'A' // reply from another goroutine
	Timer     = 'T' // reply from a timer, after TimerDelay
	Join      = 'J' // join the group, then reply
	Broadcast = 'B' // send the message to the whole group
	File      = 'F' // reply with the -file
)

// The durations of Sleep and Timer.
const (
	SleepTime  = 5 * time.Millisecond
	TimerDelay = 10 * time.Millisecond
)

// MaxMessage is above any message that the suite frames.
const MaxMessage = 2 << 20

// Options are the flags that every server takes.
type Options struct {
	Network, Addr, Codec, Variant, File, Cert, Key, To, Service string
	WebSocket                                                   bool
}

// Main parses the flags and runs serve, which returns only if it fails.
func Main(serve func(Options) error) {
	var o Options
	flag.StringVar(&o.Network, "network", "tcp", "tcp, unix or udp")
	flag.StringVar(&o.Addr, "addr", "127.0.0.1:9000", "address to listen on")
	flag.StringVar(&o.Codec, "codec", "", "framing; without one, bytes are echoed")
	flag.StringVar(&o.Variant, "variant", "", "which of this program's servers to run")
	flag.StringVar(&o.File, "file", "", "file to send on request")
	flag.StringVar(&o.Cert, "tls-cert", "", "certificate file")
	flag.StringVar(&o.Key, "tls-key", "", "key file")
	flag.StringVar(&o.To, "to", "", "backend to proxy to")
	flag.StringVar(&o.Service, "service", "", "rpc, workers, do, mux, relay or broker")
	flag.BoolVar(&o.WebSocket, "websocket", false, "serve the -service over WebSocket")
	flag.Parse()
	slog.Error("stopped", "err", serve(o))
	os.Exit(1)
}

// Burn is a CPU-heavy handler's work: a chain of 500 hashes.
func Burn(msg []byte) {
	sum := sha256.Sum256(msg)
	for range 500 {
		sum = sha256.Sum256(sum[:])
	}
	runtime.KeepAlive(sum)
}

// Writers starts the goroutines that make Async replies, and returns their queue.
func Writers() chan<- func() {
	jobs := make(chan func(), 1024)
	for range 4 {
		go func() {
			for job := range jobs {
				job()
			}
		}()
	}
	return jobs
}

// Record is the message of the "json" framing.
type Record struct {
	ID   int    `json:"id"`
	Text string `json:"text"`
}
