package main

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/websocket"
)

const greeting = "* Welcome! Type a nickname to join, and bye to leave."

// room is shared by the people in terminals and those in browsers.
type room struct {
	// mu gives everyone the same order of events. A broadcast never waits for
	// a slow member, so it may be made under a lock.
	mu        sync.Mutex
	nicks     map[string]bool // in lower case
	terminals endpoint.Group
	browsers  websocket.Group
}

func newRoom() *room { return &room{nicks: make(map[string]bool)} }

// tellLocked sends a line to everyone but the terminal except, which may be nil.
func (r *room) tellLocked(except *endpoint.Conn, line string) error {
	msg := []byte(line)
	return errors.Join(r.terminals.BroadcastExcept(except, msg), r.browsers.Broadcast(websocket.Text, msg))
}

// link is the way to one person, by either kind of connection.
type link interface {
	send(line string) error
	join() error
	hangUp() error
}

// visitor is one person. Only the callbacks of that person's connection touch it.
type visitor struct {
	room *room
	link link
	// own is nil in a browser. A terminal shows what is typed, so it is not sent back.
	own  *endpoint.Conn
	nick string // "" until chosen
}

// typed acts on one line.
func (v *visitor) typed(raw string) error {
	switch line := plainText(raw); {
	case !utf8.ValidString(raw):
		return v.link.send("* That line was not sent: it is not UTF-8. Set your terminal or editor to UTF-8.")
	case strings.Contains(raw, "\x00"):
		return v.link.send("* That line was not sent: it has a NUL byte, as text does that is UTF-16 and not UTF-8.")
	case line == "":
		return nil
	case strings.EqualFold(line, "bye"):
		return errors.Join(v.link.send("* Bye!"), v.link.hangUp())
	case v.nick != "":
		v.room.mu.Lock()
		defer v.room.mu.Unlock()
		return v.room.tellLocked(v.own, v.nick+": "+line)
	case !validNick(line):
		return v.link.send(fmt.Sprintf("* A nickname is up to %d letters, digits, spaces and %s. Try another.", maxNick, nickPunctuation))
	default:
		if free, err := v.enter(line); free {
			return err
		}
		return v.link.send("* " + line + " is taken. Try another.")
	}
}

// enter joins the room if the nickname is free.
func (v *visitor) enter(nick string) (free bool, err error) {
	r := v.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nicks[strings.ToLower(nick)] {
		return false, nil
	}
	if err := v.link.join(); err != nil {
		return true, err
	}
	r.nicks[strings.ToLower(nick)], v.nick = true, nick
	return true, r.tellLocked(nil, fmt.Sprintf("* %s has joined (%d here)", nick, len(r.nicks)))
}

// gone frees the nickname. The groups forget a closed connection by themselves.
func (v *visitor) gone() {
	if v.nick == "" {
		return
	}
	r := v.room
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.nicks, strings.ToLower(v.nick))
	_ = r.tellLocked(nil, "* "+v.nick+" has left") // fails only for text that plainText rules out
}
