package endpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// ErrBadMessage is part of the cause when a [Typed] or [JSON] handler could not parse a message.
// Any handler may return an error that wraps it, to have a message treated as a bad frame.
var ErrBadMessage = errors.New("endpoint: bad message")

// Typed makes a Handler of a function that takes parsed messages. A message that
// does not parse is treated as a bad frame: it goes to OnError as [ErrBadMessage],
// and closes the connection. What parse returns may point into msg, and is then
// valid only as long as msg is.
//
// For the optional callbacks, embed the result as a Handler in a struct that has them.
func Typed[T any](parse func(msg []byte) (T, error), handle func(c *Conn, msg T) error) Handler {
	return HandlerFunc(func(c *Conn, msg []byte) error {
		value, err := parse(msg)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadMessage, err)
		}
		return handle(c, value)
	})
}

// JSON is [Typed] for messages that each hold one JSON value in UTF-8; with
// codec.Lines, that is JSON Lines. Blank messages are skipped, and a byte order
// mark is ignored. The values own their memory, so handle may keep them.
func JSON[T any](handle func(c *Conn, msg T) error) Handler {
	typed := Typed(parseJSON[T], handle)
	return HandlerFunc(func(c *Conn, msg []byte) error {
		if msg = bytes.TrimPrefix(msg, []byte("\uFEFF")); len(bytes.TrimSpace(msg)) == 0 {
			return nil
		}
		return typed.OnMessage(c, msg)
	})
}

// SendJSON sends value as one message, which never contains a newline.
func SendJSON[T any](c *Conn, value T) error {
	msg, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("endpoint: SendJSON: %w", err)
	}
	return c.Send(msg)
}

func parseJSON[T any](msg []byte) (value T, err error) {
	// Package json would replace the bad bytes, and so change the text without a word.
	if !utf8.Valid(msg) {
		return value, errors.New("JSON must be UTF-8, and this is not")
	}
	err = json.Unmarshal(msg, &value)
	return value, err
}
