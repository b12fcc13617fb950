package postgres

import (
	"context"
	"fmt"
	"strings"
)

// Announce lets others see, in order, what the lock's holder does. Each duty is a
// further advisory lock, and so ends with the session.
func (l *Lock) Announce(ctx context.Context, duties []string) error {
	calls := make([]string, len(duties))
	for i, duty := range duties {
		calls[i] = fmt.Sprintf("pg_advisory_lock(%d)", dutyKey(l.key, duty))
	}
	_, err := l.value(ctx, "SELECT ARRAY["+strings.Join(calls, "::text, ")+"::text]")
	return err
}

// Announced tells which of some duties the holder of a relay's lock has.
func Announced(ctx context.Context, db DB, relay string, duties []string) (held []bool, err error) {
	keys := make([]int64, len(duties))
	for i, duty := range duties {
		keys[i] = dutyKey(lockKey(relay), duty)
	}
	err = db.QueryRow(ctx, `SELECT ARRAY (SELECT NOT pg_try_advisory_xact_lock_shared(key) FROM unnest($1::bigint[]) key)`, keys).Scan(&held)
	return held, err
}

func dutyKey(relay int64, duty string) int64 { return lockKey(fmt.Sprint(relay, "\x00", duty)) }
