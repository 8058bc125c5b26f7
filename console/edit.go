package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/bezoar-go/bezoar/quarantine"
)

// maxEdit is the largest payload that the console edits.
const maxEdit = mostShown

// edit is a new body for one record.
type edit struct {
	body          []byte
	Before, After quarantine.Rendered
	Same          bool
	// NotJSON: the body was JSON, and the new one is not.
	NotJSON bool
}

type editPage struct {
	frame
	Record *quarantine.Record
	Text   string
	Hex    bool
}

var errEditSize = refuse(http.StatusRequestEntityTooLarge,
	"The console edits payloads of up to %s. Use `bezoar replay ID --replace FILE`.", size(maxEdit))

func (v *visit) editForm() error {
	_, r, err := v.inspect()
	if err != nil {
		return err
	}
	body := r.Message.Body
	if len(body) > maxEdit {
		return errEditSize
	}
	p := editPage{frame: v.frame("Edit " + r.ID), Record: r, Text: string(body)}
	// A text area would change or hide some of these bytes, such as CR and NUL.
	if p.Hex = v.form.Get("view") == "hex" || quarantine.VisibleLines(p.Text) != p.Text; p.Hex {
		p.Text = fmt.Sprintf("% x", body)
	}
	return v.render("edit", p)
}

func (v *visit) editedBody() ([]byte, error) {
	text := v.form.Get("body")
	if v.form.Get("view") != "hex" {
		// Browsers send each newline as CRLF.
		return []byte(strings.ReplaceAll(text, "\r\n", "\n")), nil
	}
	body, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "The payload is not pairs of hex digits: see byte %d.", len(body)+1)
	}
	return body, nil
}

func (v *visit) previewEdit() error {
	body, err := v.editedBody()
	if err != nil {
		return err
	}
	if len(body) > maxEdit {
		return errEditSize
	}
	c, r, err := v.inspect()
	if err != nil {
		return err
	}
	old := r.Message.Body
	return v.startPreview(c, quarantine.Request{Action: quarantine.ActionReplay, IDs: []string{r.ID}}, &edit{
		body: body, Before: quarantine.Render(old, "", mostShown), After: quarantine.Render(body, "", mostShown),
		Same: bytes.Equal(old, body), NotJSON: json.Valid(old) && !json.Valid(body),
	})
}
