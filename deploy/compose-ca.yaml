# Makes environment builds trust further certificate authorities, such as a company proxy's or a private index's.
#
#   echo TALLYBOX_BUILD_CA=/etc/ssl/certs/ca-certificates.crt >> .env
#   docker compose -f compose.yaml -f compose-python.yaml -f deploy/compose-ca.yaml up
services:
  tallybox:
    environment:
      TALLYBOX_BUILD_CA: /etc/tallybox/build-ca.pem
    volumes:
      - type: bind
        source: ${TALLYBOX_BUILD_CA:?set it to a PEM file that everyone may read}
        target: /etc/tallybox/build-ca.pem
        read_only: true
