package bench

// blocks reports whether the case is a ping-pong of blocking calls, with no completion queue.
func (c *Case) blocks() bool { return c.Wait && c.Op == Send && c.Mode == Latency }

// call sends message n, and receives its answer.
func (c *client) call(n int) error {
	endpoint := c.carrier(n)
	if err := endpoint.Send(c.ctx, c.payload(n)); err != nil {
		return err
	}
	length, err := endpoint.Recv(c.ctx, c.slot(n))
	if err != nil {
		return err
	}
	c.completed++
	c.answered++
	return c.verify(n, c.slot(n)[:length])
}

// answerCalls serves them, up to the empty message that ends them.
func (s *server) answerCalls() error {
	for ; ; s.received++ {
		n := s.received
		endpoint := s.carrier(n)
		length, err := endpoint.Recv(s.ctx, s.slot(n))
		if err != nil || length == 0 {
			return err
		}
		if err := s.verify(n, s.slot(n)[:length]); err != nil {
			return err
		}
		if err := endpoint.Send(s.ctx, s.payload(n)); err != nil {
			return err
		}
	}
}
