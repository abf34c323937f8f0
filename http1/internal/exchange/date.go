package exchange

import (
	"net/http"
	"sync/atomic"
	"time"
)

// dateCache supplies the Date field without reading the clock. The first response in each second formats the line
// and sets a timer to drop it, so an idle server has no timer running.
type dateCache struct{ current atomic.Pointer[string] }

func (d *dateCache) line() string {
	if line := d.current.Load(); line != nil {
		return *line
	}
	now := time.Now()
	line := "Date: " + now.UTC().Format(http.TimeFormat) + "\r\n"
	if d.current.CompareAndSwap(nil, &line) {
		time.AfterFunc(time.Second-time.Duration(now.Nanosecond()), func() { d.current.Store(nil) })
	}
	return line
}
