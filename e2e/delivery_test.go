package e2e

import (
	"math/rand/v2"
	"testing"

	"outboxd/internal/testkit"
)

func TestRepeatedSIGKILLLosesAndReordersNothing(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{})
	relay := s.Stream()
	seed := testkit.Seed(t)
	random := rand.New(rand.NewPCG(seed, 0))
	load := s.NewWorkload(testkit.WorkloadOptions{Seed: seed, Keys: 10})
	load.Start()
	for range 8 {
		load.WaitCommits(1 + random.IntN(40))
		relay.Kill()
		relay = s.Start()
		if random.IntN(4) > 0 { // the others die while starting
			relay.WaitState("streaming")
		}
	}
	t.Log(load.Verify())
}

func TestEventsFollowCommitOrderNotInsertOrder(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{})
	s.Stream()
	slow := s.DB.Connect()
	_, err := slow.Exec(t.Context(), `BEGIN; INSERT INTO outbox VALUES (gen_random_uuid(), 'Order', 'k', 'T', '"inserted first"')`)
	testkit.Must(t, err)
	s.Insert("Order", "k", `"committed first"`)
	s.WaitConfirmed() // the slot passes the open transaction's row
	_, err = slow.Exec(t.Context(), "COMMIT")
	testkit.Must(t, err)
	expectPayloads(t, s, `"committed first"`, `"inserted first"`)
}

func TestFrozenBrokerHoldsTheSlot(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Postgres: &testkit.PostgresOptions{}})
	link := s.KafkaLink()
	relay := s.Stream()
	load := s.NewWorkload(testkit.WorkloadOptions{Padding: 1000})
	load.Commit(100)
	s.WaitConfirmed()

	link.Freeze()
	frozenAt := testkit.Value[int64](s.DB, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
	for range 2 {
		before := relay.Metrics()
		load.Commit(1000)
		for _, series := range []string{"outboxd_slot_lag_bytes", "outboxd_slot_retained_wal_bytes"} {
			relay.WaitMetric(series, func(bytes float64) bool { return bytes > before[series]+500_000 })
		}
	}
	relay.WaitMetric("outboxd_oldest_undelivered_age_seconds", func(seconds float64) bool { return seconds > 3 })
	if confirmed := s.Confirmed(); confirmed > frozenAt {
		t.Fatalf("the slot is %d bytes past the last acknowledged event", confirmed-frozenAt)
	}

	link.Heal()
	s.WaitConfirmed()
	expectNoDuplicates(t, load)
	relay.WaitMetric("outboxd_slot_lag_bytes", func(bytes float64) bool { return bytes < 100_000 })
	relay.WaitMetric("outboxd_oldest_undelivered_age_seconds", func(seconds float64) bool { return seconds == 0 })
}

func TestIdleSlotFollowsOtherWrites(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Postgres: &testkit.PostgresOptions{}})
	relay := s.Stream()
	const noise = "CREATE TABLE noise AS SELECT n, repeat('x', 500) FROM generate_series(1, 5000) n"
	for _, db := range []*testkit.Database{s.DB, s.Postgres.NewDatabase()} {
		db.Exec(noise)
		s.WaitConfirmed()
	}
	written := testkit.Value[string](s.DB, "SELECT pg_current_wal_lsn()::text")
	testkit.Eventually(t, "the slot to let go of that WAL", func() bool {
		s.DB.Exec("CHECKPOINT") // logs the running transactions, which restart_lsn follows
		return testkit.Value[bool](s.DB, "SELECT restart_lsn >= $1::pg_lsn FROM pg_replication_slots", written)
	})
	relay.WaitMetric("outboxd_slot_retained_wal_bytes", func(bytes float64) bool { return bytes < 1e6 })
	expectPayloads(t, s)
}

// It runs alone, since three JVMs that start together would starve the other tests.
func TestThreeBrokers(t *testing.T) {
	s := testkit.NewStack(t, testkit.Options{Kafka: &testkit.KafkaOptions{Brokers: 3}})
	s.Kafka.CreateTopic(s.Topic("Order"), 24, nil)
	s.Configure("kafka: {brokers: [" + s.Kafka.Brokers[0] + "]}") // it must find the others
	s.Stream()
	load := s.NewWorkload(testkit.WorkloadOptions{Keys: 200})
	load.Start()
	load.Commit(2000)
	load.WaitCommits(100)
	load.Verify()
}
