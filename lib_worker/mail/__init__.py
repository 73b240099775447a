"""What `lib-worker:intake_mail` needs: the mailbox, OAuth2 tokens, and messages as workpieces."""
