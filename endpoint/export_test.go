package endpoint

// MaxHandshakes is how many TLS handshakes a Connector runs at once.
const MaxHandshakes = maxHandshakes

// WaitingWriters returns how many writes wait for room, so that a test can line them up.
func WaitingWriters(c *Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.extra().writers)
}

// Descriptor returns the socket, so that a test can read its options.
func Descriptor(c *Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int(c.fd)
}
