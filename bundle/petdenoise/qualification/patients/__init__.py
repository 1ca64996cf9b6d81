"""The lowest dose at which a site's patient scans meet its limits."""
