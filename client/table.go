package client

// restingIDs is how many IDs are free before one is used again, if MaxCalls allows. A server that
// answers twice is then likely to be noticed.
const restingIDs = 256

// A table is the calls on one connection that have had no reply.
type table struct {
	awaited queue
	overdue queue // stands for those that have been given up. Their replies may still come, so they keep their IDs.
	nested  int   // how many of the awaited are

	byID []*call // the first is for ID 1. It is empty if replies come in order.
	free []uint32
}

func (t *table) load() load { return t.awaited.plus(t.overdue.load) }

// nextID returns the ID for put.
func (t *table) nextID(maxCalls int) uint32 {
	if len(t.byID) < maxCalls && len(t.free) < restingIDs {
		return uint32(len(t.byID) + 1)
	}
	return t.free[0]
}

// put adds a call that has the next ID, or none.
func (t *table) put(c *call) {
	t.awaited.push(c)
	if c.class == nestedCall {
		t.nested++
	}
	switch {
	case int(c.id) > len(t.byID):
		t.byID = append(t.byID, c)
	case c.id > 0:
		t.byID[c.id-1] = c
		t.free = t.free[1:]
	}
}

// take removes the call with this ID, or the oldest if replies come in order. It returns nil if there is none.
func (t *table) take(id uint32) *call {
	c := t.awaited.first
	if len(t.byID) > 0 {
		if id == 0 || int64(id) > int64(len(t.byID)) || t.byID[id-1] == nil {
			return nil
		}
		c = t.byID[id-1]
		t.byID[id-1] = nil
		t.free = append(t.free, id)
	}
	if c != nil {
		t.remove(c)
	}
	return c
}

func (t *table) remove(c *call) {
	c.leave()
	if c.class == nestedCall {
		t.nested--
	}
}

// giveUp removes an awaited call, but keeps its ID taken.
func (t *table) giveUp(c *call) {
	t.remove(c)
	if c.id > 0 {
		t.byID[c.id-1] = standIn(c)
		t.overdue.push(t.byID[c.id-1])
	}
}

// standIn returns a call that takes the reply which nobody is to get.
func standIn(c *call) *call {
	return &call{class: outerCall, id: c.id, size: c.size, done: func([]byte, error) {}}
}
