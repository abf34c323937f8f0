// Package work is what the suite's servers have in common: their flags, the work that a message
// asks for, and the framing that wharf's peers leave to their users.
package work

import (
	"crypto/sha256"
	"errors"
	"flag"
	"log/slog"
	"net"
	"os"
	"runtime"
	"time"
)

// A line's first byte says what to do with it. Any other message is sent back at once.
const (
	Sleep     = 'S' // block for SleepTime, then reply
	Compute   = 'C' // call Burn, then reply
	Go        = 'G' // as Compute, on a goroutine of its own
	Spin      = 'P' // keep the CPU busy for SpinTime, then reply
	Join      = 'J' // join the group, then reply
	Broadcast = 'B' // send the message to the whole group
	File      = 'F' // reply with the -file
)

// The durations of Sleep and Spin.
const (
	SleepTime = 5 * time.Millisecond
	SpinTime  = 200 * time.Microsecond
)

// Refused replaces the first byte of a Spin message that is sent back with its work not done.
const Refused = '!'

// MaxMessage is above any message that the suite frames.
const MaxMessage = 2 << 20

// Options are the flags that every server takes.
type Options struct {
	Network, Addr, Variant, File, Cert, Key, To, Service string
	Lines                                                bool
}

// Main parses the flags and runs serve, which returns only if it fails.
func Main(serve func(Options) error) {
	var o Options
	flag.StringVar(&o.Network, "network", "tcp", "tcp or unix")
	flag.StringVar(&o.Addr, "addr", "127.0.0.1:9000", "address to listen on")
	flag.BoolVar(&o.Lines, "lines", false, "do what each line asks for; otherwise bytes are echoed")
	flag.StringVar(&o.Variant, "variant", "", "which of this program's servers to run")
	flag.StringVar(&o.File, "file", "", "file to send on request")
	flag.StringVar(&o.Cert, "tls-cert", "", "certificate file")
	flag.StringVar(&o.Key, "tls-key", "", "key file")
	flag.StringVar(&o.To, "to", "", "backend to proxy to")
	flag.StringVar(&o.Service, "service", "", "rpc, do or mux")
	flag.Parse()
	slog.Error("stopped", "err", serve(o))
	os.Exit(1)
}

// Obey is for a program that makes its own load. It passes each connection from the suite to obey, in turn.
func Obey(addr string, obey func(suite net.Conn) error) error {
	listener, err := net.Listen("tcp", addr)
	for err == nil {
		var suite net.Conn
		if suite, err = listener.Accept(); err == nil {
			err = errors.Join(obey(suite), suite.Close())
		}
	}
	return err
}

// Burn is a CPU-heavy handler's work: a chain of 500 hashes.
func Burn(msg []byte) {
	sum := sha256.Sum256(msg)
	for range 500 {
		sum = sha256.Sum256(sum[:])
	}
	runtime.KeepAlive(sum)
}

// KeepBusy works for a time and not for a count, so that a core's capacity is the same on any machine.
func KeepBusy() {
	for began := time.Now(); time.Since(began) < SpinTime; {
		continue
	}
}
