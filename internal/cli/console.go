package cli

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/console"
)

// No flag takes a token itself, because other users of a machine can read a
// process's arguments.
const (
	consoleTokenVariable       = "BEZOAR_CONSOLE_TOKEN"
	consoleViewerTokenVariable = "BEZOAR_CONSOLE_VIEWER_TOKEN"
)

type consoleOptions struct {
	listen                     string
	tokenFile, viewerTokenFile string
	proxies                    []string
	proxy                      console.Proxy
}

func (a *app) consoleCommand() *cobra.Command {
	var o consoleOptions
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console for every consumer in a store",
		Long: `Serve the web console for every consumer in a store.

It always needs a token. Give the operator's in ` + consoleTokenVariable + ` or
--token-file; without one, it makes one and prints a link that signs you in.
A second token, in ` + consoleViewerTokenVariable + ` or --viewer-token-file,
can look but change nothing.`,
		Example: `  bezoar console --store redis://localhost:6379
  bezoar console --token-file /run/secrets/console --trusted-proxy 127.0.0.1 --operator-role on-call`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serveConsole(cmd.Context(), o) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8484", "the `HOST:PORT` to serve on")
	flags.StringVar(&o.tokenFile, "token-file", "", "`FILE` with the operator's token")
	flags.StringVar(&o.viewerTokenFile, "viewer-token-file", "", "`FILE` with the viewer's token")
	flags.StringSliceVar(&o.proxies, "trusted-proxy", nil, "take identity from the headers of a proxy at this IP `ADDRESS` or network")
	flags.StringVar(&o.proxy.UserHeader, "user-header", "", "the proxy's `HEADER` that names the user (default X-Forwarded-User)")
	flags.StringVar(&o.proxy.RoleHeader, "role-header", "", "the proxy's `HEADER` that lists the user's roles (default X-Forwarded-Groups)")
	flags.StringVar(&o.proxy.OperatorRole, "operator-role", "", "the `ROLE` in that list that makes an operator (default operator)")
	// A variable meant for another verb must not open the console to the network.
	ownVariable(cmd, "listen")
	return cmd
}

func (a *app) consoleConfig(o consoleOptions) (cfg console.Config, err error) {
	cfg.Proxy, cfg.Logger = o.proxy, slog.New(slog.NewTextHandler(a.stderr, nil))
	if len(o.proxies) == 0 && o.proxy.UserHeader+o.proxy.RoleHeader+o.proxy.OperatorRole != "" {
		return cfg, usagef("--user-header, --role-header and --operator-role need --trusted-proxy")
	}
	for _, text := range o.proxies {
		text = strings.TrimSpace(text)
		network, err := netip.ParsePrefix(text)
		if ip, ipErr := netip.ParseAddr(text); ipErr == nil {
			network, err = ip.Unmap().Prefix(ip.Unmap().BitLen())
		}
		if err != nil {
			return cfg, usagef("--trusted-proxy %q: want an IP address or a network, such as 127.0.0.1 or 10.0.3.0/24", text)
		}
		cfg.Proxy.Addresses = append(cfg.Proxy.Addresses, network)
	}
	if cfg.Token, err = a.consoleToken("--token-file", o.tokenFile, consoleTokenVariable); err != nil {
		return cfg, err
	}
	cfg.ViewerToken, err = a.consoleToken("--viewer-token-file", o.viewerTokenFile, consoleViewerTokenVariable)
	return cfg, err
}

func (a *app) consoleToken(flag, file, variable string) (string, error) {
	if file == "" {
		return a.getenv(variable), nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if token == "" {
		return "", usagef("%s: %s is empty", flag, file)
	}
	return token, nil
}

func (a *app) serveConsole(ctx context.Context, o consoleOptions) error {
	cfg, err := a.consoleConfig(o)
	if err != nil {
		return err
	}
	var signIn url.Values
	if cfg.Token == "" {
		cfg.Token = rand.Text()
		signIn = url.Values{"token": {cfg.Token}}
	}
	if cfg.Store, err = a.openExistingStore(ctx); err != nil {
		return err
	}
	defer cfg.Store.Close()
	handler, err := console.New(cfg)
	if err != nil {
		return usagef("%w", err)
	}
	defer handler.Close()

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	if err := a.announceConsole(listener.Addr(), signIn); err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// announceConsole prints the console's address. Only a token that was made
// here is ever printed.
func (a *app) announceConsole(addr net.Addr, signIn url.Values) error {
	at, err := netip.ParseAddrPort(addr.String())
	if err != nil {
		return err
	}
	if !at.Addr().IsLoopback() {
		a.notef("The console is open to the network over plain HTTP. Put a proxy with TLS in front of it.")
	}
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	link := (&url.URL{Scheme: "http", Host: at.String(), Path: "/", RawQuery: signIn.Encode()}).String()
	if a.json {
		return json.NewEncoder(a.stdout).Encode(map[string]string{"url": link})
	}
	a.notef("The console runs until you press Ctrl-C. Open:")
	_, err = fmt.Fprintln(a.stdout, link)
	return err
}
