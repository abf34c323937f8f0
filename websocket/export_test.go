package websocket

// Writers returns how many writes are under way, for a test to wait on.
func (c *Conn) Writers() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int(c.writers)
}
