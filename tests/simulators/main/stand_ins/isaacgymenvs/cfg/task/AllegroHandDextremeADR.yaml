name: AllegroHandADR
