package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"strings"

	"github.com/wharf/wharf/endpoint"
)

// This file writes to an http.Server's ErrorLog.

func (s *Server) logf(format string, args ...any) {
	cmp.Or(s.ErrorLog, log.Default()).Printf(format, args...)
}

// errorLogger sends a reactor's warnings and errors to an ErrorLog, which adds the time by itself.
func errorLogger(to *log.Logger) *slog.Logger {
	if to == nil {
		return slog.New(withoutDisconnects{slog.Default().Handler()})
	}
	return slog.New(withoutDisconnects{slog.NewTextHandler(logWriter{to}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	})})
}

type logWriter struct{ to *log.Logger }

func (w logWriter) Write(line []byte) (int, error) { return len(line), w.to.Output(1, string(line)) }

// withoutDisconnects drops what a reactor says of a client that left in the middle of a request or a response.
// Browsers do that all day, net/http does not log it, and operators alert on what is in ErrorLog.
type withoutDisconnects struct{ slog.Handler }

func (h withoutDisconnects) Handle(ctx context.Context, line slog.Record) error {
	if isDisconnect(line) {
		return nil
	}
	return h.Handler.Handle(ctx, line)
}

func isDisconnect(line slog.Record) bool {
	var cause error
	for attr := range line.Attrs {
		if attr.Key == "cause" {
			cause, _ = attr.Value.Any().(error)
		}
	}
	switch strings.TrimPrefix(line.Message, "wharf: connection closed: ") {
	case endpoint.ReasonPeerLost.String():
		return true
	case endpoint.ReasonBadInput.String():
		// A line with no cause counts the lines that were held back, which may all have been of this kind.
		return cause == nil || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, endpoint.ErrTruncated)
	}
	return errors.Is(cause, http.ErrAbortHandler) // This is how ReverseProxy ends when its client leaves.
}
