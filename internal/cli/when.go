package cli

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	// These give day and month in an order that depends on the country.
	ambiguousDate = regexp.MustCompile(`^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}\b`)
	// time.ParseDuration stops at hours.
	longUnits = regexp.MustCompile(`^(\d{1,4}(?:\.\d+)?)([dw])(.*)$`)

	dateLayouts  = []string{"2006-1-2", "2006/1/2", "2006.1.2", "2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2 2006", "January 2 2006"}
	clockLayouts = []string{"15:04", "15:04:05", "3:04PM", "3:04 PM", "3:04:05 PM", "3PM"}
	// Other abbreviations than UTC name several zones.
	zoneLayouts = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700"}
)

// parseWhen reads a time, or a duration before now. Without a zone it is in
// now's, and a time of day alone is the latest that has passed.
func parseWhen(text string, now time.Time) (time.Time, error) {
	text = strings.Join(strings.Fields(strings.ReplaceAll(strings.ToUpper(text), ", ", " ")), " ")
	midnight := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, now.Location())
	switch text {
	case "NOW":
		return now, nil
	case "TODAY":
		return midnight, nil
	case "YESTERDAY":
		return midnight.AddDate(0, 0, -1), nil
	}
	if d, ok := parseAgo(text); ok {
		return now.Add(-d), nil
	}
	if ambiguousDate.MatchString(text) {
		return time.Time{}, errors.New("the order of day and month is ambiguous; put the year first, as in 2026-03-04")
	}
	text = strings.NewReplacer("UTC", "Z", "GMT", "Z").Replace(text)
	for _, zone := range zoneLayouts {
		for _, clock := range clockLayouts {
			if t, err := time.ParseInLocation(clock+zone, text, now.Location()); err == nil {
				return latest(t, now), nil
			}
			for _, date := range dateLayouts {
				for _, layout := range []string{date, date + " " + clock + zone, date + "T" + clock + zone} {
					if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
						return t, nil
					}
				}
			}
		}
	}
	return time.Time{}, errors.New("want a duration such as 90m or 2d, or a time such as 03:10, 2026-03-04 or 2026-03-04T03:10:00+01:00")
}

// latest is the last time, up to now, at which the clock read as it does at t.
func latest(t, now time.Time) time.Time {
	year, month, date := now.In(t.Location()).Date()
	t = time.Date(year, month, date, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), t.Location())
	if t.After(now) {
		return t.AddDate(0, 0, -1)
	}
	return t
}

func parseAgo(text string) (time.Duration, bool) {
	text = strings.TrimPrefix(strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(text, " ", "")), "ago"), "-")
	var long time.Duration
	if m := longUnits.FindStringSubmatch(text); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64) // the pattern has checked it
		if m[2] == "w" {
			n *= 7
		}
		long, text = time.Duration(n*float64(day)), "0s"+m[3]
	}
	d, err := time.ParseDuration(text)
	return long + d, err == nil && d >= 0
}

// whenFlag is a flag that takes what parseWhen does.
type whenFlag struct{ *time.Time }

func (w whenFlag) String() string { return moment(*w.Time) }
func (whenFlag) Type() string     { return "time" }

func (w whenFlag) Set(text string) (err error) {
	*w.Time, err = parseWhen(text, time.Now())
	return err
}
