package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"outboxd/internal/testkit"
)

const (
	// backlog yields $1 events of about 300 bytes over 1,000 keys.
	backlog = `(SELECT n, 'PO-' || n % 1000 AS aggregate_id, 'OrderReceived' AS event_type,
		jsonb_build_object('order', n, 'lines', repeat(md5(n::text), 8)) AS payload, '{"partner": "P-17"}'::jsonb AS headers
		FROM generate_series(1, $1::int) n) backlog`
	insertRows = `INSERT INTO outbox (aggregate_id, aggregate_type, event_type, payload, headers, created_at)
		SELECT aggregate_id, 'order', event_type, payload, headers, clock_timestamp() FROM ` + backlog
	emitMessages = `SELECT count(pg_logical_emit_message(true, 'outbox', jsonb_build_object(
		'id', n, 'aggregate_id', aggregate_id, 'event_type', event_type, 'payload', payload, 'headers', headers)::text)) FROM ` + backlog

	columns = "key: aggregate_id, type: event_type, headers: headers"
)

// stage is the table of examples/edi, and the servers.
type stage struct {
	*testkit.Stack
	t testkit.TB
}

func newStage(t testkit.TB, postgres *testkit.Postgres, kafka *testkit.Kafka, schemaFile string) stage {
	schema, err := os.ReadFile(schemaFile)
	testkit.Must(t, err)
	return stage{testkit.NewStackOn(t, postgres, kafka, testkit.Options{Schema: string(schema)}), t}
}

// addHistory gives the table old, delivered rows. Their ids lie below the backlog's.
func (s stage) addHistory(rows int) {
	key := testkit.Value[string](s.DB, "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'outbox_pkey'")
	s.DB.Exec("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey") // it is quicker to build afterwards
	s.DB.Exec(`INSERT INTO outbox (id, aggregate_id, aggregate_type, event_type, payload, created_at, published_at)
		SELECT n, 'PO-1', 'order', 'OrderReceived', '{}', date_trunc('month', now()), now()
		FROM (SELECT generate_series(-$1::int, -1) n) history`, rows)
	s.DB.Exec("ALTER TABLE outbox ADD " + key)
	s.DB.Exec("VACUUM ANALYZE outbox")
	s.DB.Exec("CHECKPOINT")
}

// measure checks what a contender delivered, and leaves the table as it was.
func (s stage) measure(c contender, events int) run {
	topic := s.Topic(fmt.Sprint(time.Now().UnixNano()))
	s.Kafka.CreateTopic(topic, 6, nil)
	r := c.drain(s, topic, events)
	if got := s.count(topic); got != events {
		s.t.Fatalf("%s sent %d records for %d events", c.name, got, events)
	}
	s.DB.Exec("DELETE FROM outbox WHERE id > 0")
	s.DB.Exec("VACUUM (INDEX_CLEANUP on) outbox")
	return r
}

func (s stage) count(topic string) (records int) {
	ends, err := s.Kafka.Admin.ListEndOffsets(s.t.Context(), topic)
	testkit.Must(s.t, errors.Join(err, ends.Error()))
	ends.Each(func(end kadm.ListedOffset) { records += int(end.Offset) })
	return records
}

// timeRelay runs from the start of the process until Kafka has every event and
// the query done holds.
func (s stage) timeRelay(topic string, events int, done string) run {
	s.Binary = testkit.Binary(s.t)
	began := time.Now()
	relay := s.Start()
	var took time.Duration
	for {
		sent := s.count(topic)
		took = time.Since(began) // a query sees the table as it was when it began
		if sent >= events && testkit.Value[bool](s.DB, done) {
			break
		}
		if !relay.Running() {
			s.t.Fatalf("the relay has ended:\n%s", relay.Log())
		}
		// Asking costs the servers time, so it waits for a third of what seems to be left.
		time.Sleep(max(5*time.Millisecond, took*time.Duration(events-sent)/time.Duration(3*max(sent, events/2))))
	}
	r := run{took: took, peakRSS: relay.Usage().PeakRSS}
	relay.Stop()
	return r
}

func (s stage) fill(events int) {
	s.DB.Exec(insertRows, events)
	s.DB.Exec("ANALYZE outbox (id, created_at, published_at)")
}

func (s stage) poller(topic string, events int) run {
	s.Configure(fmt.Sprintf("{source: poll, snapshot: null, outboxes: [{topic: %s, columns: {%s, published: published_at}}]}", topic, columns))
	s.fill(events)
	return s.timeRelay(topic, events, "SELECT min(created_at) IS NULL FROM outbox WHERE published_at IS NULL")
}

func (s stage) walRows(topic string, events int) run {
	return s.wal("table: outbox", insertRows, topic, events)
}

func (s stage) walMessages(topic string, events int) run {
	return s.wal("message_prefix: outbox", emitMessages, topic, events)
}

// wal writes the backlog behind a slot of its own, in transactions of 100 events.
func (s stage) wal(source, write, topic string, events int) run {
	s.Configure(fmt.Sprintf("{name: %[1]s, source: wal, snapshot: never, outboxes: [{topic: %[1]s, %s, columns: {%s}}]}", topic, source, columns))
	s.Stream().Stop()
	writer := s.DB.Connect()
	for left := events; left > 0; left -= 100 {
		_, err := writer.Exec(s.t.Context(), write, min(left, 100))
		testkit.Must(s.t, err)
	}
	r := s.timeRelay(topic, events, "SELECT true")
	s.WaitSlotIdle()
	s.DB.Exec("SELECT pg_drop_replication_slot($1)", s.Slot)
	return r
}
