package guide_test

import (
	"fmt"
	"strconv"
	"time"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
)

// alarmClock answers a line "N" after N milliseconds.
func alarmClock(c *endpoint.Conn, line []byte) error {
	ms, err := strconv.ParseUint(string(line), 10, 16)
	if err != nil {
		return c.Send([]byte("ERR not a number")) // leaves behind the replies that are reserved
	}
	reply := c.Reserve()
	time.AfterFunc(time.Duration(ms)*time.Millisecond, func() {
		_ = reply.Send(fmt.Appendf(nil, "slept %d", ms)) // fails only if the client has gone
	})
	return nil
}

func Example_reserve() {
	talk(endpoint.Protocol{Codec: codec.Lines(64), Handler: endpoint.HandlerFunc(alarmClock)}, "50\nsoon\n1\n")
	// Output:
	// slept 50
	// ERR not a number
	// slept 1
}

func sideBySide(work func(request string) []byte) endpoint.HandlerFunc {
	return func(c *endpoint.Conn, msg []byte) error {
		request, reply := string(msg), c.Reserve()
		return c.Go(func() error {
			if reply.Send(work(request)) != nil { // The codec may have refused it.
				return reply.Send([]byte("ERR no answer"))
			}
			return nil
		})
	}
}

func Example_reserveWithGo() {
	second := make(chan struct{})
	talk(endpoint.Protocol{Codec: codec.Lines(64), Handler: sideBySide(func(request string) []byte {
		switch request {
		case "first":
			<-second
		case "second":
			close(second)
		default:
			return []byte("two\nlines")
		}
		return []byte(request)
	})}, "first\nsecond\nthird\n")
	// Output:
	// first
	// second
	// ERR no answer
}
