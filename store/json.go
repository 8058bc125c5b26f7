package store

import (
	"context"
	"encoding/json"
	"fmt"
)

// Decode reads a JSON value. An absent item gives the zero value.
func Decode[T any](key string, value []byte) (T, error) {
	var v T
	if len(value) > 0 && json.Unmarshal(value, &v) != nil {
		return v, fmt.Errorf("%w: item %s is damaged", ErrUnreadable, key)
	}
	return v, nil
}

// Read gets one JSON value outside a transaction.
func Read[T any](ctx context.Context, st Store, space, key string) (T, error) {
	items, err := st.Get(ctx, space, key)
	if err != nil {
		var zero T
		return zero, err
	}
	return Decode[T](key, items[0].Value)
}

// GetJSON is Tx.Get for a JSON value.
func GetJSON[T any](tx *Tx, key string) (T, bool) {
	value, ok := tx.Get(key)
	v, err := Decode[T](key, value)
	tx.Fail(err)
	return v, ok
}

// PutJSON is Tx.Put for a JSON value.
func PutJSON[T any](tx *Tx, key string, v T) {
	value, err := json.Marshal(v)
	tx.Fail(err)
	tx.Put(key, value)
}
