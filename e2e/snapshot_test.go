package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"outboxd/internal/testkit"
)

func TestSnapshotMeetsTheStreamExactly(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{ReadOnly: true})
	load := s.NewWorkload(testkit.WorkloadOptions{})
	load.Commit(3000)
	s.DB.Exec("UPDATE outbox SET type = type WHERE seq % 3 = 0") // spoils the physical order
	load.Start()
	load.WaitCommits(10)
	relay := s.Stream()
	load.WaitCommits(30)
	load.Stop()
	s.WaitConfirmed()
	expectNoDuplicates(t, load)

	relay.Stop()
	s.Stream()
	load.Commit(10)
	s.WaitConfirmed()
	expectNoDuplicates(t, load)
}

func TestSnapshotNever(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Config: "snapshot: never"})
	s.Insert("Order", "k", `"old"`)
	s.Stream()
	s.Insert("Order", "k", `"new"`)
	expectPayloads(t, s, `"new"`)
}

func TestSnapshotKilledMidwayIsFinished(t *testing.T) {
	t.Parallel()
	const rows = 10_000
	s := testkit.NewStack(t, testkit.Options{Postgres: &testkit.PostgresOptions{}, Config: "kafka: {buffer_bytes: 1MiB}"})
	load := s.NewWorkload(testkit.WorkloadOptions{Padding: 1500, Routes: []string{"Order"}})
	load.Commit(rows)
	link := s.KafkaLink()
	link.Delay(100 * time.Millisecond) // with the small buffer, this draws the snapshot out
	relay := s.Start()
	relay.WaitMetric(`outboxd_events_published_total{topic="`+s.Topic("Order")+`"}`, func(n float64) bool { return n > 0 })
	link.Freeze()
	relay.Kill()
	link.Cut()
	link.Heal()
	if sent := len(s.Records()); sent == 0 || sent >= rows {
		t.Fatalf("the kill came after %d of %d rows, not midway", sent, rows)
	}

	// Only the slot still holds these.
	load.Commit(100)
	s.DB.Exec("DELETE FROM outbox WHERE seq > $1", rows)
	s.Stream()
	load.Verify()
}

// A new slot waits for two generations of transactions, and not for a third.
func TestSnapshotOutlastsARewriteOfItsTable(t *testing.T) {
	t.Parallel()
	s := privateStack(t, "")
	s.Insert("Order", "k", "1")
	begin := func(sql string) *pgx.Conn {
		conn := s.DB.Connect()
		_, err := conn.Exec(t.Context(), "BEGIN; SELECT pg_current_xact_id(); "+sql)
		testkit.Must(t, err)
		return conn
	}
	waitedFor := func(conn *pgx.Conn) {
		s.DB.WaitTrue(`SELECT EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))`, int32(conn.PgConn().PID()))
	}
	commit := func(conn *pgx.Conn) {
		_, err := conn.Exec(t.Context(), "COMMIT")
		testkit.Must(t, err)
	}
	open := begin("")
	s.Start()
	for _, sql := range []string{"", "ALTER TABLE outbox ADD note text DEFAULT random()::text"} {
		waitedFor(open)
		next := begin(sql)
		commit(open)
		open = next
	}
	waitedFor(open)
	commit(open)
	expectPayloads(t, s, "1")
}

func TestRowsThatTieKeepTheirOrder(t *testing.T) {
	t.Parallel()
	for source, published := range map[string]string{"wal": "", "poll": ", columns: {published: published_at}"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			s := testkit.NewStack(t, testkit.Options{
				Schema: testkit.FiveColumnTable + polledColumns,
				Config: "source: " + source + "\noutboxes: [{order_by: created_at" + published + "}]",
			})
			// The second half is the older, so the server has to sort.
			s.DB.Exec(`INSERT INTO outbox SELECT gen_random_uuid(), 'Order', 'k', 'Changed', to_jsonb((n + 50) % 100), now() - n / 50 * interval '1s'
				FROM generate_series(0, 99) n`)
			want := make([]string, 100)
			for n := range want {
				want[n] = strconv.Itoa(n)
			}
			s.Start()
			expectPayloads(t, s, want...)
		})
	}
}
