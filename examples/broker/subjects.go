package main

import (
	"bytes"
	"strings"
	"sync"
)

// subjects is all subscriptions, in a tree with a level for each token of their patterns. The
// token * stands for any one, and a last token > for one or more.
type subjects struct {
	mu   sync.RWMutex
	root node
}

type node struct {
	children map[string]*node
	subs     []*subscription
}

// isValid reports whether a subject has no empty token, and wildcards only where they may be.
func isValid(subject []byte, wildcards bool) bool {
	for more := true; more; {
		var token []byte
		token, subject, more = bytes.Cut(subject, []byte("."))
		if len(token) == 0 || string(token) == "*" && !wildcards || string(token) == ">" && (more || !wildcards) {
			return false
		}
	}
	return true
}

func (t *subjects) add(sub *subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := &t.root
	for token := range strings.SplitSeq(sub.pattern, ".") {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		if n.children[token] == nil {
			n.children[strings.Clone(token)] = new(node)
		}
		n = n.children[token]
	}
	sub.place, n.subs = len(n.subs), append(n.subs, sub)
}

func (t *subjects) remove(sub *subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.root.remove(sub, sub.pattern)
}

// remove leaves no empty node behind, since each request may have a subject of its own for its reply.
func (n *node) remove(sub *subscription, pattern string) {
	if pattern == "" {
		last := len(n.subs) - 1
		n.subs[last].place = sub.place
		n.subs[sub.place], n.subs[last] = n.subs[last], nil
		n.subs = n.subs[:last]
		return
	}
	token, rest, _ := strings.Cut(pattern, ".")
	child := n.children[token]
	child.remove(sub, rest)
	if len(child.subs) == 0 && len(child.children) == 0 {
		delete(n.children, token)
	}
}

// audience is who gets one subject.
type audience struct {
	all    []*subscription
	queues map[string][]*subscription // one of each gets a message
}

// find fills an empty audience. Messages are sent after that, so the lock is held only briefly.
// As in nats-server, a wildcard in subject is an ordinary token, and an empty token matches nothing.
func (t *subjects) find(subject []byte, a *audience) {
	if subject[0] == '.' || subject[len(subject)-1] == '.' || bytes.Contains(subject, []byte("..")) {
		return
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	t.root.collect(subject, a)
}

func (n *node) collect(subject []byte, a *audience) {
	if n == nil {
		return
	}
	if len(subject) > 0 {
		token, rest, _ := bytes.Cut(subject, []byte("."))
		if string(token) != "*" && string(token) != ">" { // Those children get their visit below.
			n.children[string(token)].collect(rest, a)
		}
		n.children["*"].collect(rest, a)
		n.children[">"].collect(nil, a)
		return
	}
	for _, sub := range n.subs {
		switch {
		case sub.queue == "":
			a.all = append(a.all, sub)
		case a.queues == nil:
			a.queues = map[string][]*subscription{sub.queue: {sub}}
		default:
			a.queues[sub.queue] = append(a.queues[sub.queue], sub)
		}
	}
}
