package websocket

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
)

// A window is how far back compressed data may refer, as a power of two.
type window uint8

const (
	noCompression window = 0
	minWindow     window = 8
	maxWindow     window = 15
	// anyWindow is client_max_window_bits without a value, which only an offer may have.
	anyWindow window = 1
)

// Both sides are asked to compress each message on its own. An idle connection then
// holds nothing, and one compressed broadcast suits every member.
const (
	deflateName   = "permessage-deflate"
	deflateAnswer = deflateName + "; server_no_context_takeover; client_no_context_takeover"
	deflateOffer  = deflateAnswer + "; client_max_window_bits"
)

// deflateParams are the parameters of an offer or an answer (RFC 7692 section 7.1).
type deflateParams struct {
	serverNoTakeover, clientNoTakeover bool
	serverWindow, clientWindow         window // 0 if not given
}

// parseDeflate reads one item of a Sec-WebSocket-Extensions header, and reports whether it
// is a valid permessage-deflate. A quoted value must be a token, so it hides no separator.
func parseDeflate(item []byte) (p deflateParams, ok bool) {
	name, rest, _ := bytes.Cut(item, []byte(";"))
	if !isToken(name, deflateName) {
		return p, false
	}
	for param := range bytes.SplitSeq(rest, []byte(";")) {
		name, value, hasValue := bytes.Cut(param, []byte("="))
		size := parseWindow(value)
		switch {
		case isToken(param, ""):
		case isToken(param, "server_no_context_takeover") && !p.serverNoTakeover:
			p.serverNoTakeover = true
		case isToken(param, "client_no_context_takeover") && !p.clientNoTakeover:
			p.clientNoTakeover = true
		case isToken(name, "server_max_window_bits") && p.serverWindow == 0 && size != 0:
			p.serverWindow = size
		case isToken(name, "client_max_window_bits") && p.clientWindow == 0 && (size != 0 || !hasValue):
			p.clientWindow = cmp.Or(size, anyWindow)
		default:
			return p, false
		}
	}
	return p, true
}

// parseWindow returns 0 for anything but a number from 8 to 15, quoted or not.
func parseWindow(value []byte) window {
	value = trimSpace(value)
	if n := len(value); n > 2 && value[0] == '"' && value[n-1] == '"' {
		value = value[1 : n-1]
	}
	for size := minWindow; size <= maxWindow; size++ {
		if string(value) == strconv.Itoa(int(size)) {
			return size
		}
	}
	return 0
}

// acceptDeflate picks the first offer in a list that a server can accept. It returns the window
// for the server's messages and the header's value, or noCompression and "".
func acceptDeflate(offers []byte) (window, string) {
	for offer := range bytes.SplitSeq(offers, []byte(",")) {
		switch p, ok := parseDeflate(offer); {
		case !ok:
		case p.serverWindow == 0:
			return maxWindow, deflateAnswer
		default:
			return p.serverWindow, fmt.Sprintf("%s; server_max_window_bits=%d", deflateAnswer, p.serverWindow)
		}
	}
	return noCompression, ""
}
