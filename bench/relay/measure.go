package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"outboxd/internal/testkit"
)

const (
	// The rate leaves out a contender's start, a JVM's warm-up and the last batch.
	windowStart, windowEnd = 0.30, 0.95

	runLimit = 10 * time.Minute
	idleTime = 20 * time.Second
)

// sample is what one run measured.
type sample struct {
	rate         float64 // events a second
	cpuPerEvent  time.Duration
	cores        float64
	walsender    float64 // the share of a core that it used
	peakRSS      uint64
	firstEvent   time.Duration
	median, tail time.Duration
}

func (s sample) String() string {
	if s.rate == 0 {
		return fmt.Sprintf("p50 %s, p99 %s, %.4f cores, %d MB", s.median, s.tail, s.cores, s.peakRSS/1e6)
	}
	text := fmt.Sprintf("%.0f/s", s.rate)
	if s.peakRSS > 0 {
		text += fmt.Sprintf(", %s of CPU each, %d MB, first after %s", s.cpuPerEvent, s.peakRSS/1e6, s.firstEvent.Round(time.Millisecond))
	}
	if s.walsender > 0 {
		text += fmt.Sprintf(", walsender %.0f%% busy", 100*s.walsender)
	}
	return text
}

func (prepare contender) measure(h *heat) sample {
	h.createTopics()
	launch := prepare(h)
	switch h.kind {
	case steady:
		return h.measureSteady(launch())
	case idle:
		return h.measureIdle(launch())
	default:
		return h.measureBacklog(launch)
	}
}

// point is a moment of a run.
type point struct {
	at        time.Time
	events    int
	cpu       time.Duration
	walsender time.Duration // its CPU
}

// between reports on the stretch of a run that counts.
func between(points []point, events int) (s sample) {
	from, to := interpolate(points, int(windowStart*float64(events))), interpolate(points, int(windowEnd*float64(events)))
	s.rate = float64(to.events-from.events) / to.at.Sub(from.at).Seconds()
	s.cpuPerEvent = (to.cpu - from.cpu) / time.Duration(to.events-from.events)
	s.walsender = float64(to.walsender-from.walsender) / float64(to.at.Sub(from.at))
	return s
}

func interpolate(points []point, events int) point {
	i := slices.IndexFunc(points, func(p point) bool { return p.events >= events })
	before, after := points[i-1], points[i]
	share := float64(events-before.events) / float64(after.events-before.events)
	return point{
		events:    events,
		at:        before.at.Add(time.Duration(share * float64(after.at.Sub(before.at)))),
		cpu:       before.cpu + time.Duration(share*float64(after.cpu-before.cpu)),
		walsender: before.walsender + time.Duration(share*float64(after.walsender-before.walsender)),
	}
}

func (h *heat) measureBacklog(launch func() *testkit.Process) sample {
	began := time.Now()
	process := launch()
	points := []point{{at: began}}
	var first time.Duration
	var walsender int
	for points[len(points)-1].events < h.events {
		asked := time.Now()
		written, err := h.written(h.t.Context())
		testkit.Must(h.t, err)
		now := point{at: time.Now(), events: written, cpu: process.Usage().CPU}
		if walsender == 0 && written > 0 && h.kind == drain {
			walsender = testkit.Value[int](h.stack.DB, "SELECT active_pid FROM pg_replication_slots WHERE slot_name = $1", h.id)
		}
		if walsender != 0 {
			now.walsender = testkit.UsageOf(h.t, walsender).CPU
		}
		points = append(points, now)
		if time.Since(began) > runLimit || !process.Running() {
			h.t.Fatalf("only %d of %d events arrived", written, h.events)
		}
		if first == 0 && written > 0 {
			first = time.Since(began)
		}
		// Watching must cost the broker little, yet not miss the first event by much.
		time.Sleep(max(4*time.Since(asked), min(time.Since(began)/20, 100*time.Millisecond)))
	}
	s := between(points, h.events)
	s.firstEvent, s.peakRSS = first, process.Usage().PeakRSS
	h.checkArrival()
	return s
}

// checkArrival reads everything back. One writer wrote the events, so each
// partition must have them in the order of their numbers.
func (h *heat) checkArrival() {
	type partition struct {
		topic  string
		number int32
	}
	seen, missing, last := make([]bool, h.events), h.events, map[partition]int{}
	reader := h.kafka.NewReader(h.prefix)
	testkit.Retry(h.t, "every event", func(ctx context.Context) error {
		err := reader.CatchUp(ctx, func(r testkit.Record) {
			n, err := number(r)
			testkit.Must(h.t, err)
			if seen[n] {
				return
			}
			p := partition{r.Topic, r.Partition}
			if n < last[p] && h.kind == drain {
				h.t.Fatalf("event %d came after event %d", n, last[p])
			}
			seen[n], last[p] = true, n
			missing--
		})
		if err == nil && missing > 0 {
			return fmt.Errorf("%d are missing", missing)
		}
		return err
	})
}

func (h *heat) awaitStreaming() {
	h.stack.DB.WaitTrue(`SELECT EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
		WHERE slot_name = $1 AND state = 'streaming')`, h.id)
}

func (h *heat) measureIdle(process *testkit.Process) sample {
	h.awaitStreaming()
	time.Sleep(idleTime / 2)
	before := process.Usage()
	time.Sleep(idleTime)
	after := process.Usage()
	return sample{cores: float64(after.CPU-before.CPU) / float64(idleTime), peakRSS: after.PeakRSS}
}
