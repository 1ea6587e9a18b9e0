package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"toolnexus-sidecar/benchmarks/workload"
)

// throwawayTLS gives a server's settings for loopback, and the PEM certificate of the authority that vouches for them.
// The keys never leave this process.
func throwawayTLS() (*tls.Config, string) {
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authorityKey := workload.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "The benchmarks' authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	authority := workload.Must(x509.CreateCertificate(rand.Reader, template, template, authorityKey.Public(), authorityKey))

	key := workload.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template = &x509.Certificate{
		Subject: pkix.Name{CommonName: "The mock"}, NotBefore: from, NotAfter: until,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	issuer := workload.Must(x509.ParseCertificate(authority))
	server := workload.Must(x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), authorityKey))

	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{server}, PrivateKey: key}}}
	return config, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority}))
}
