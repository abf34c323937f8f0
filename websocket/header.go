package websocket

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"strings"

	"github.com/wharf/wharf/http1"
)

// keySize is the number of random bytes in a Sec-WebSocket-Key.
const keySize = 16

// acceptFor computes Sec-WebSocket-Accept: the proof that the server has read the client's key.
func acceptFor(key string) string {
	const guid = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
	sum := sha1.Sum(append(append(make([]byte, 0, 64), key...), guid...))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// schemePort returns the default port of a URL's scheme, or "" for an unknown one, and whether the scheme has TLS.
func schemePort(scheme string) (port string, secure bool) {
	switch strings.ToLower(scheme) {
	case "ws", "http":
		return "80", false
	case "wss", "https":
		return "443", true
	}
	return "", false
}

// hasItem looks for want in a request's header that is a list, on one line or several.
func hasItem(r *http1.Request, header, want string, equal func(item []byte, want string) bool) bool {
	for list := range r.Values(header) {
		for item := range bytes.SplitSeq(list, []byte(",")) {
			if equal(trimSpace(item), want) {
				return true
			}
		}
	}
	return false
}

func isExactly(text []byte, want string) bool { return string(text) == want }

// isToken compares without regard to letter case and surrounding space.
func isToken(text []byte, token string) bool {
	// Equal lengths keep out the non-ASCII letters that fold to K and S.
	text = trimSpace(text)
	return len(text) == len(token) && bytes.EqualFold(text, []byte(token))
}

func trimSpace(text []byte) []byte { return bytes.Trim(text, " \t") }
