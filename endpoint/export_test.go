package endpoint

// MaxHandshakes is how many TLS handshakes a Connector runs at once.
const MaxHandshakes = maxHandshakes

// OwnAllowance is how much a callback may write to its own full output.
const OwnAllowance = ownAllowance

// WaitingWriters returns how many writes wait for room, so that a test can line them up.
func WaitingWriters(c *Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if all := c.parts().waiters; all != nil {
		return len(all.writers)
	}
	return 0
}

// HandshakePlaces returns how many handshakes of c's Connector hold a place, and how many wait for one.
func HandshakePlaces(c *Conn) (running, queued int) {
	h := &c.loop().conns.handshakes
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.running, len(h.queue)
}
