module github.com/bezoar-go/bezoar

go 1.26.0
