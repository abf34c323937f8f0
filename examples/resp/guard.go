package resp

// Guard answers MULTI and SELECT for a server that has no transactions and only database 0. A
// client sends further commands without waiting for those answers, so Guard also keeps these from
// running as if MULTI or SELECT had worked. Each connection needs its own.
//
// Closing the connection would not do, since redis-cli dials again and goes on with its script.
type Guard struct {
	inTransaction   bool
	inOtherDatabase bool
}

// Answer returns the reply to the command that r has just decoded, or "" if the command may run.
// name is what [Commands.Name] returned.
func (g *Guard) Answer(r *Commands, name, command []byte) string {
	switch {
	case string(name) == "quit":
		return ""
	case g.inTransaction && string(name) == "exec":
		g.inTransaction = false
		return "-EXECABORT Transaction discarded: this server has no transactions\r\n"
	case g.inTransaction && string(name) == "discard":
		g.inTransaction = false
		return "+OK\r\n"
	case g.inTransaction:
		return "-ERR not run: this server has no transactions, so end this one with DISCARD\r\n"
	case string(name) == "multi":
		// After an error here, go-redis would leave the other replies for its next call to read.
		g.inTransaction = true
		return "+OK\r\n"
	case string(name) == "select":
		g.inOtherDatabase = r.Len() != 2 || string(r.Arg(command, 1)) != "0"
		if g.inOtherDatabase {
			return "-ERR DB index is out of range: this server has only database 0\r\n"
		}
		return "+OK\r\n"
	case g.inOtherDatabase:
		return "-ERR not run: the last SELECT failed, so send SELECT 0 first\r\n"
	}
	return ""
}
