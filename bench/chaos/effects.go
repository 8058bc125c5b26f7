package main

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
)

type outcome uint8

const (
	applied outcome = iota + 1
	rejected
	died
)

// effect is what one call of the handler did. All processes append to one file,
// each effect in a single write, so the file has their true order and outlives
// a SIGKILL.
type effect struct {
	outcome outcome
	process int
	message int
}

const effectSize = 8

func (e effect) appendTo(log *os.File) error {
	_, err := log.Write(binary.BigEndian.AppendUint32([]byte{byte(e.outcome), byte(e.process), 0, 0}, uint32(e.message)))
	return err
}

// tail reads the effects that are new since its last call.
type tail struct {
	file   *os.File
	offset int64
	buffer [4096 * effectSize]byte
}

func (t *tail) read(visit func(effect)) error {
	for {
		n, err := t.file.ReadAt(t.buffer[:], t.offset)
		for b := t.buffer[:n]; len(b) >= effectSize; b = b[effectSize:] {
			visit(effect{outcome(b[0]), int(b[1]), int(binary.BigEndian.Uint32(b[4:]))})
			t.offset += effectSize
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
