package versions

import (
	"cmp"
	"errors"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/wharf/wharf/http1/internal/exchange"
)

func withDefaults(cfg exchange.Config) exchange.Config {
	cfg.MaxHeaderBytes = min(limit(cfg.MaxHeaderBytes, http.DefaultMaxHeaderBytes+HeaderSlack, math.MaxInt32), math.MaxInt32)
	cfg.MaxRequestLine = min(limit(cfg.MaxRequestLine, math.MaxInt32, math.MaxInt32), cfg.MaxHeaderBytes)
	cfg.MaxHeaderFields = limit(cfg.MaxHeaderFields, math.MaxInt, math.MaxInt)
	cfg.MaxBodyBytes = limit(cfg.MaxBodyBytes, math.MaxInt64, math.MaxInt64)
	cfg.MaxBufferedBody = limit(cfg.MaxBufferedBody, 4<<20, math.MaxInt)
	cfg.HeaderTimeout = cmp.Or(cfg.HeaderTimeout, 20*time.Second)
	cfg.StallTimeout = cmp.Or(cfg.StallTimeout, DefaultStall)
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, 2*time.Minute)
	cfg.HTTP2 = new(*cmp.Or(cfg.HTTP2, new(http.HTTP2Config)))
	cfg.WriteTimeout = cmp.Or(cfg.WriteTimeout, cfg.HTTP2.WriteByteTimeout, DefaultStall)

	var protocols http.Protocols
	if cfg.Protocols != nil {
		protocols = *cfg.Protocols
	} else {
		protocols.SetHTTP1(true)
		protocols.SetHTTP2(HTTP2Allowed())
		protocols.SetUnencryptedHTTP2(protocols.HTTP2())
	}
	cfg.Protocols = &protocols
	return cfg
}

// DefaultStall is the default of both StallTimeout and WriteTimeout.
const DefaultStall = 30 * time.Second

// HeaderSlack is what net/http allows beyond its MaxHeaderBytes.
const HeaderSlack = 4 << 10

func limit[T int | int64](set, standard, none T) T {
	if set < 0 {
		return none
	}
	return cmp.Or(set, standard)
}

// HTTP2Allowed is false under GODEBUG=http2server=0. That may also be set in go.mod or by a directive, so net/http is
// asked: a server sets HTTP/2 up before it finds that it has been closed.
func HTTP2Allowed() bool {
	var probe http.Server
	_ = probe.Close()
	_ = probe.Serve(AddressOnly{})
	return probe.TLSNextProto["h2"] != nil
}

// AddressOnly is a listener for net/http where there is none to give.
type AddressOnly struct{ Address net.Addr }

// Accept fails.
func (AddressOnly) Accept() (net.Conn, error) { return nil, errors.ErrUnsupported }

// Close fails.
func (AddressOnly) Close() error { return errors.ErrUnsupported }

// Addr returns Address.
func (l AddressOnly) Addr() net.Addr { return l.Address }
