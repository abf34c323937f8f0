package h2

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

const (
	// fieldOverhead is what RFC 9113 adds to each field's size, for SETTINGS_MAX_HEADER_LIST_SIZE.
	fieldOverhead = 32
	// freeHeaders is how large the headers of a connection's open streams may be together, however short memory is.
	// Reading cannot wait for more, and a few bytes of HPACK can stand for a megabyte.
	freeHeaders = 8 << 20
	// maxPadding is the most that a HEADERS frame holds beside its block.
	maxPadding = 1 + 5 + 255
)

// maxHeaderList allows for the overhead of a usual number of fields.
func (cfg *Config) maxHeaderList() int {
	return min(cfg.MaxHeaderBytes, math.MaxInt32/2) + 10*fieldOverhead
}

// maxContinuations lets the largest header come in frames of 8 KiB.
func (cfg *Config) maxContinuations() int { return 32 + cfg.MaxHeaderBytes/(8<<10) }

// A request is a stream's header, which is known to be well formed.
type request struct {
	Method, Scheme, Path string
	Authority            string // or else the first Host field

	Fields   []hpack.HeaderField // all the others, with names in lower case
	Length   int64               // of the body, or -1 if that is not known
	Size     int                 // of the decoded header
	TooLarge bool                // the header is over a limit, and its fields are incomplete
	HasBody  bool                // the stream did not end with its header
}

// blockState gathers the fields of the header or trailer that is being decoded.
type blockState struct {
	head  *request
	size  int
	fault *Error
}

// An openBlock is what Decode has seen of a header or trailer in several frames. It leaves those in the input until the
// last has come, so the connection asks for their memory, and blames a client that stalls, as for one large frame.
type openBlock struct{ frames, size int }

// goesOn reports whether the block needs more than f. One that is interrupted or too large needs only to be refused.
func (b *openBlock) goesOn(f *frame, cfg *Config) bool {
	belongs := f.kind == frameHeaders && b.frames == 0 || f.kind == frameContinuation && b.frames > 0
	if !belongs || f.has(flagEndHeaders) || b.frames > cfg.maxContinuations() || b.size > cfg.maxHeaderList()+maxPadding {
		*b = openBlock{}
		return false
	}
	b.frames++
	b.size += f.size
	return true
}

// opening is what a HEADERS frame says beside its block.
type opening struct {
	stream                   uint32
	endStream, selfDependent bool
}

func (c *Conn) handleHeaders(f *frame) error {
	encoded, err := f.content()
	if err != nil {
		return err
	}
	o := opening{stream: f.stream, endStream: f.has(flagEndStream)}
	if f.has(flagPriority) {
		if len(encoded) < 5 {
			return &Error{FrameSizeError, "HEADERS is too short for its priority"}
		}
		o.selfDependent, encoded = uint31(encoded) == f.stream, encoded[5:]
	}
	encoded = slices.Clip(encoded) // It lies in the input, so the first append must copy it.
	for count := 0; !f.has(flagEndHeaders); count++ {
		// Decode gives up a block before its end only if that is interrupted or too large.
		if len(c.frames) == 0 || count == c.srv.maxContinuations() || len(encoded) > c.srv.maxHeaderList() {
			return &Error{EnhanceYourCalm, "a header is far too large, or in too many frames"}
		}
		c.nextFrame(f)
		if f.kind != frameContinuation || f.stream != o.stream {
			return &Error{ProtocolError, "a header is interrupted by another frame"}
		}
		encoded = append(encoded, f.payload...)
	}
	return c.handleBlock(o, encoded)
}

// startHeaderTimer starts the clock on a block that arrives in pieces. Most arrive whole, and never pay for a timer.
func (c *Conn) startHeaderTimer() {
	if c.headerTimer == nil && c.srv.HeaderTimeout > 0 {
		c.headerTimer = exchange.HeadTimer(c.conn, c.srv.HeaderTimeout, func() { c.failLocking(endpoint.ReasonTimeout, errHeaderTimeout) })
	}
}

// handleBlock decodes a whole block even if its stream is not wanted, since it may change the HPACK table.
func (c *Conn) handleBlock(o opening, encoded []byte) error {
	if c.headerTimer != nil {
		c.headerTimer.Stop()
		c.headerTimer = nil
	}
	if o.stream > c.lastID {
		return c.openStream(o, encoded)
	}
	var trailer request
	if err := c.decodeBlock(&trailer, encoded); err != nil {
		return err
	}
	s, hasPseudo := c.find(o.stream), trailer.Method+trailer.Scheme+trailer.Authority+trailer.Path != ""
	switch fault := c.block.fault; {
	case s == nil && hasPseudo:
		return &Error{ProtocolError, "a new stream's id is not higher than all before it"}
	case s == nil || s.err != nil || s.requestEnded:
		if err := c.strayFrame(o.stream, s); err != nil {
			return err
		}
		return c.count(emptyFrames)
	case fault != nil:
		return c.refuse(o.stream, fault)
	case trailer.TooLarge || !c.affordBlock():
		return c.refuse(o.stream, &Error{EnhanceYourCalm, "a trailer is too large"})
	case hasPseudo || !o.endStream || o.selfDependent:
		return c.refuse(o.stream, &Error{ProtocolError, "a second header is not a trailer"})
	}
	allowed := slices.DeleteFunc(trailer.Fields, func(f hpack.HeaderField) bool { return !httpguts.ValidTrailerHeader(f.Name) })
	// net/http ignores the trailer of a request that has announced none, and serves that request.
	if len(allowed) < len(trailer.Fields) && s.announcesTrailer() {
		return c.refuse(o.stream, &Error{ProtocolError, "a trailer has a field that must come before the body"})
	}
	s.trailer = allowed
	s.headerBytes += c.block.size
	c.headerBytes += c.block.size
	return c.endRequest(s)
}

// affordBlock reports whether the block that has just been decoded may be kept.
func (c *Conn) affordBlock() bool {
	return c.headerBytes <= freeHeaders || c.memory.TryReserve(c.conn, c.headerBytes+c.block.size)
}

func (c *Conn) openStream(o opening, encoded []byte) error {
	c.lastID = o.stream
	s := c.newStream(o.stream)
	err := c.decodeBlock(&s.request, encoded)
	fault := c.block.fault
	switch {
	case err != nil, fault != nil:
	case c.phase >= finishing:
		fault = &Error{RefusedStream, "the connection is closing"}
	case len(c.streams)-int(c.orphans) >= c.srv.MaxStreams || !c.affordBlock():
		fault = &Error{RefusedStream, "too many streams are open"}
	case o.selfDependent:
		fault = errSelfDependent
	case !s.TooLarge:
		fault = s.check(o.endStream)
	}
	if err != nil || fault != nil {
		s.recycle()
		if err != nil {
			return err
		}
		return c.refuse(o.stream, fault)
	}
	s.headerBytes, s.requestEnded = c.block.size, o.endStream
	if o.endStream {
		s.Length = 0
	}
	s.Size = c.block.size
	s.HasBody = !o.endStream
	c.add(s)
	return nil
}

// noField is a block that changes nothing: an index into the static table.
var noField = []byte{0x82}

func (c *Conn) decodeBlock(head *request, encoded []byte) error {
	head.Length, c.block = -1, blockState{head: head}
	c.decoder.SetEmitEnabled(true)
	if _, err := c.decoder.Write(encoded); err != nil || c.decoder.Close() != nil {
		return &Error{CompressionError, "a header is not valid HPACK"}
	}
	// The decoder points into its last input, which would keep the read buffer alive while the connection idles.
	c.decoder.SetEmitEnabled(false)
	_, _ = c.decoder.Write(noField)
	c.block.head = nil
	return c.decoder.Close()
}

// addField takes each field from the decoder, until one is malformed or a limit is passed.
func (c *Conn) addField(f hpack.HeaderField) {
	b, size := &c.block, len(f.Name)+len(f.Value)+fieldOverhead
	if size > c.srv.maxHeaderList()-b.size || !f.IsPseudo() && len(b.head.Fields) == c.srv.MaxHeaderFields {
		b.head.TooLarge = true
	} else if reason := b.head.add(f); reason != "" {
		b.fault = &Error{ProtocolError, reason}
	} else {
		b.size += size
		return
	}
	c.decoder.SetEmitEnabled(false)
}

// add applies RFC 9113 sections 8.2 and 8.3 to one field. It returns what is wrong with it, if anything.
func (h *request) add(f hpack.HeaderField) (fault string) {
	if syntax.HasControl(f.Value) {
		return "control character in a field value"
	}
	var pseudo *string
	switch f.Name {
	case ":method":
		pseudo = &h.Method
	case ":scheme":
		pseudo = &h.Scheme
	case ":authority":
		pseudo = &h.Authority
	case ":path":
		pseudo = &h.Path
	case "content-length":
		length := syntax.ParseLength(f.Value)
		if length < 0 || h.Length >= 0 && h.Length != length {
			return "invalid content-length"
		}
		h.Length = length
	case "te":
		if f.Value != "" && !syntax.EqualFold(f.Value, "trailers") {
			return "te is not trailers"
		}
	default:
		if f.Name == "" || !syntax.ConsistsOf(f.Name, syntax.LowerToken) || forOneConnection(f.Name) {
			return "invalid field name"
		}
	}
	switch {
	case pseudo == nil:
		h.Fields = append(h.Fields, f)
	case *pseudo != "" || len(h.Fields) > 0 || f.Value == "" && pseudo != &h.Authority:
		return "a pseudo-header field is repeated, empty or late"
	default:
		*pseudo = f.Value
	}
	return ""
}

// forOneConnection reports whether a field, named in lower case, is one of HTTP/1's that HTTP/2 forbids.
func forOneConnection(name string) bool {
	switch name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return true
	}
	return false
}

// check looks at the header as a whole, and completes its Authority.
func (h *request) check(endStream bool) *Error {
	complete := h.Method != "" && (h.Scheme == "http" || h.Scheme == "https") && h.Path != ""
	if h.Method == http.MethodConnect {
		complete = h.Authority != "" && h.Scheme == "" && h.Path == ""
	}
	for i := 0; h.Authority == "" && i < len(h.Fields); i++ {
		if h.Fields[i].Name == "host" {
			h.Authority = h.Fields[i].Value
		}
	}
	switch {
	case !complete || !syntax.ConsistsOf(h.Method, syntax.Token):
		return &Error{ProtocolError, "the pseudo-header fields do not make a request"}
	case strings.IndexByte(h.Authority, '@') >= 0:
		return &Error{ProtocolError, "the authority names a user"}
	case endStream && h.Length > 0:
		return errWrongLength
	}
	return nil
}

func (h *request) announcesTrailer() bool {
	for _, f := range h.Fields {
		if f.Name == "trailer" {
			for range syntax.TrailerNames(f.Value) {
				return true
			}
		}
	}
	return false
}
