package worker

// Once is sync.OnceValue for a Close that may take time. Later callers wait on a
// channel, because virtual time would stand still while they waited for a mutex.
func Once(f func() error) func() error {
	first, done := make(chan struct{}, 1), make(chan struct{})
	var err error
	return func() error {
		select {
		case first <- struct{}{}:
			defer close(done)
			err = f()
		case <-done:
		}
		return err
	}
}
