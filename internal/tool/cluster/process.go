package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"
)

// StopTime is how long a process has to end by itself before it is killed.
const StopTime = 2 * time.Second

// The statuses of a node.
const (
	statusDone    = "done"
	statusStopped = "stopped"
	statusKilled  = "killed"
	statusFailed  = "failed"
)

// supervise runs a node's program, and kills and restarts it as the schedule says.
func (l *lab) supervise(ctx context.Context, rank int, environment []string) (status string, err error) {
	kills := slices.DeleteFunc(slices.Clone(l.kills), func(k kill) bool { return k.rank != rank })
	slices.SortFunc(kills, func(a, b kill) int { return cmp.Compare(a.at, b.at) })
	for _, k := range kills {
		status, err = l.runProcess(ctx, rank, environment, time.After(time.Until(l.start.Add(k.at))))
		if status != statusKilled {
			return status, err
		}
		if l.say(rank, "killed, as scheduled"); k.length == 0 {
			return status, nil
		}
		select {
		case <-time.After(time.Until(l.start.Add(k.at + k.length))):
			l.say(rank, "restarted")
		case <-ctx.Done():
			return status, nil
		}
	}
	return l.runProcess(ctx, rank, environment, nil)
}

func (l *lab) say(rank int, news string) {
	l.output.Lock()
	defer l.output.Unlock()
	fmt.Fprintf(l.Stderr, "weft lab: node %d %s\n", rank, news)
}

func (l *lab) runProcess(ctx context.Context, rank int, environment []string, killAt <-chan time.Time) (string, error) {
	words := l.Nodes[rank].Command
	if words == nil {
		words = l.Command
	}
	if ctx.Err() != nil {
		return statusStopped, nil
	}
	stdout, err := newRelay(l.label(rank, l.Stdout))
	if err != nil {
		return "", err
	}
	defer stdout.close()
	stderr, err := newRelay(l.label(rank, l.Stderr))
	if err != nil {
		return "", err
	}
	defer stderr.close()
	command := exec.Command(words[0], words[1:]...)
	command.Env, command.Stdout, command.Stderr = environment, stdout.input, stderr.input
	family, err := startFamily(command)
	stdout.start()
	stderr.start()
	if err != nil {
		return "", err
	}
	defer family.close()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = command.Wait()
	}()
	select {
	case <-ended:
		return statusDone, err
	case <-killAt:
		family.kill()
		<-ended
		return statusKilled, nil
	case <-ctx.Done():
		family.terminate()
		defer time.AfterFunc(StopTime, family.kill).Stop()
		<-ended
		// A shell ends at once. Its children have their time too, for as long as they hold the pipes.
		stdout.close()
		stderr.close()
		return statusStopped, nil
	}
}
