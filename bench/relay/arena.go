package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"

	"outboxd/internal/testkit"
)

// arena is a scenario's database. Its backlog is written once; each run reads it
// through a copy of one slot, into topics of its own.
type arena struct {
	bench
	scenario
	stack *testkit.Stack
	runs  int
}

// heat is one run of one contender.
type heat struct {
	*arena
	t      testkit.TB
	id     string // the slot's name, and the relay's or connector's
	prefix string
	names  []string // of the topics
}

func newArena(t testkit.TB, b bench, s scenario) *arena {
	schema := []string{testkit.FiveColumnTable, "CREATE TABLE other (n int, note text)", "ALTER TABLE outbox ALTER payload SET STORAGE EXTERNAL"}
	for i := range s.extraColumns {
		schema = append(schema, fmt.Sprintf("ALTER TABLE outbox ADD c%d %s", i, []string{"text DEFAULT 'some text'", "bigint DEFAULT 1234567"}[i%2]))
	}
	a := &arena{bench: b, scenario: s, stack: testkit.NewStackOn(t, b.postgres, b.kafka, testkit.Options{Schema: strings.Join(schema, "; "), ReadOnly: true})}
	if s.kind == drain {
		a.stack.DB.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", a.stack.Name)
	}
	if s.kind == drain || s.kind == snapshot {
		a.fill(t)
	}
	return a
}

// insertSQL writes the events numbered from first to last. An event's id ends in
// its number, and its payload does not compress to nothing.
func (s scenario) insertSQL(first, last string) string {
	const frame = len(`{"n": 1000000, "ok": true, "note": "", "lines": [{"qty": 2, "sku": "A-1"}], "total": 12.50}`)
	return fmt.Sprintf(`
		INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload)
		SELECT lpad(to_hex(n), 32, '0')::uuid, 't' || k %% %[4]d, 'key-' || k, 'OrderChanged',
			jsonb_build_object('n', n, 'ok', true, 'total', 12.50, 'lines', '[{"sku": "A-1", "qty": 2}]'::jsonb,
				'note', left(repeat(md5(n::text) || md5(k::text), %[5]d / 64 + 1), %[5]d))
		FROM generate_series(%[1]s, %[2]s) n, LATERAL (SELECT n::bigint * 7919 %% %[3]d) keys (k)`,
		first, last, s.keys, s.topics, max(0, s.payloadBytes-frame))
}

func (a *arena) fill(t testkit.TB) {
	t.Logf("%s: writing %d events", a.name, a.events)
	other := ""
	if a.otherRows > 0 {
		other = fmt.Sprintf("INSERT INTO other SELECT n, repeat('x', %d) FROM generate_series(1, %d) n;", a.payloadBytes, a.otherRows*a.perTransaction)
	}
	conn := a.stack.DB.Connect()
	_, err := conn.Exec(t.Context(), fmt.Sprintf(`DO $$ BEGIN
		PERFORM set_config('plan_cache_mode', 'force_generic_plan', false);
		FOR i IN 0..%d BY %d LOOP %s; %s COMMIT; END LOOP; END $$`,
		a.events-1, a.perTransaction, a.insertSQL("i", fmt.Sprintf("i + %d", a.perTransaction-1)), other))
	testkit.Must(t, err)
	for _, sql := range []string{"VACUUM (FREEZE) outbox", "CHECKPOINT"} {
		_, err := conn.Exec(t.Context(), sql)
		testkit.Must(t, err)
	}
	syscall.Sync() // or whoever goes first shares the machine with the writing
}

// inHeat gives work a copy of the slot, and ends what it starts.
func (a *arena) inHeat(t testkit.TB, work func(*heat) sample) (s sample) {
	a.runs++
	h := &heat{arena: a, id: fmt.Sprintf("%s_%d", a.stack.Name, a.runs)}
	h.prefix = h.id + "."
	if a.kind == drain {
		a.stack.DB.Exec("SELECT pg_copy_logical_replication_slot($1, $2)", a.stack.Name, h.id)
	}
	if !testkit.Scope(t.Context(), func(t testkit.TB) { h.t = t; s = work(h) }) {
		t.Fatalf("a run failed")
	}
	a.stack.DB.WaitTrue("SELECT count(*) FILTER (WHERE active) = 0 FROM pg_replication_slots WHERE slot_name = $1", h.id)
	a.stack.DB.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", h.id)
	return s
}

func (h *heat) createTopics() {
	for i := range h.topics {
		h.names = append(h.names, fmt.Sprintf("%st%d", h.prefix, i))
	}
	for _, name := range h.names {
		_, err := h.kafka.Admin.CreateTopic(h.t.Context(), int32(h.partitions), -1, nil, name)
		testkit.Must(h.t, err)
	}
	h.t.Cleanup(func() {
		_, err := h.kafka.Admin.DeleteTopics(context.Background(), h.names...)
		testkit.Must(h.t, err)
	})
	testkit.Retry(h.t, "the topics' leaders", func(ctx context.Context) error {
		_, err := h.written(ctx)
		return err
	})
}

// written counts the offsets in the run's topics.
func (h *heat) written(ctx context.Context) (total int, err error) {
	ends, err := h.kafka.Admin.ListEndOffsets(ctx, h.names...)
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	return total, errors.Join(err, ends.Error())
}

// number is the event's place in the backlog.
func number(r testkit.Record) (int, error) {
	id := r.Header("id")
	n, err := strconv.ParseInt(id[strings.LastIndexByte(id, '-')+1:], 16, 0)
	return int(n), err
}
