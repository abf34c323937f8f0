package exchange

import (
	"bytes"
	"net/http"
	"net/url"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// A Head is a request's line and header. Its slices lie in Header.Buf, unless they had to be decoded.
type Head struct {
	Method, Target, Path, Query, Host []byte

	Header       Fields
	URL          *url.URL // of a target in absolute or authority form
	Length       int64    // of the body, or -1 if it is not declared
	Major, Minor uint8
	PlainPath    bool // the target is in origin form, and its path holds only syntax.Plain bytes
	Close        bool // the client wants no further request on the connection
	Expects      bool // the client waits for 100 Continue before it sends the body

	decoded []byte // the path's memory
}

// Reset empties r, and keeps what memory is small for the next request.
func (r *Head) Reset() {
	r.Header.Reset()
	spans, decoded := r.Header.Spans, r.decoded
	*r = Head{}
	r.Header.Spans = spans
	if cap(decoded) <= 16<<10 {
		r.decoded = decoded
	}
}

// ParseTarget splits the target, of which the first plain bytes are known to need no decoding.
func (r *Head) ParseTarget(plain int) error {
	target := r.Target
	switch {
	case len(target) == 0:
		return BadRequest("empty request target")
	case string(r.Method) == http.MethodConnect && target[0] != '/':
		return r.parseAuthority()
	case string(target) == "*":
		r.Path = target
		return nil
	case target[0] != '/':
		return r.parseAbsolute()
	}
	r.Path = target
	if plain < len(target) {
		if mark := bytes.IndexByte(target, '?'); mark >= 0 {
			r.Path, r.Query = target[:mark:mark], target[mark+1:]
		}
	}
	r.PlainPath = len(r.Path) == plain
	if r.PlainPath {
		return nil
	}
	return r.decodePath()
}

func (r *Head) decodePath() error {
	decoded := r.decoded[:0]
	for i := 0; i < len(r.Path); i++ {
		c := r.Path[i]
		if c == '%' {
			if i+2 >= len(r.Path) || syntax.Unhex(r.Path[i+1])|syntax.Unhex(r.Path[i+2]) < 0 {
				return BadRequest("invalid percent-encoding in the path")
			}
			c = byte(syntax.Unhex(r.Path[i+1])<<4 | syntax.Unhex(r.Path[i+2]))
			i += 2
		}
		decoded = append(decoded, c)
	}
	r.decoded, r.Path = decoded, decoded
	return nil
}

// parseAbsolute and parseAuthority take the forms that are sent to proxies. They are rare and intricate,
// so net/url reads them, at the price of a few allocations.
func (r *Head) parseAbsolute() error {
	u, err := url.ParseRequestURI(string(r.Target))
	if err != nil {
		return BadRequest("invalid request target")
	}
	r.setURL(u)
	if u.Path == "" {
		r.Path = append(r.Path, '/')
	}
	return nil
}

func (r *Head) parseAuthority() error {
	u, err := url.ParseRequestURI("http://" + string(r.Target))
	if err != nil {
		return BadRequest("the target of CONNECT is not a host")
	}
	u.Scheme = ""
	r.setURL(u)
	return nil
}

func (r *Head) setURL(u *url.URL) {
	r.URL, r.Path, r.Query = u, []byte(u.Path), []byte(u.RawQuery)
	if u.Host != "" {
		r.Host = []byte(u.Host)
	}
}
