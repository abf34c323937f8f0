package endpoint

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

// CountAsSent saves a test from sending gigabytes.
func CountAsSent(c *Conn, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countTraffic(outbound, bytes)
}

// StallLargeWrite leaves c as it is while the goroutine of a write from the caller's slice waits for a CPU.
func StallLargeWrite(c *Conn) {
	c.mu.Lock()
	defer c.unlock()
	c.outbox().streaming = true
	c.reservePlace()
	c.flush()
}

// IsWaitedFor reports whether any goroutine waits for c.
func IsWaitedFor(c *Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.parts().waiters != nil
}
