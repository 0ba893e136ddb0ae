import { startChat } from "./chat.js";
import { watchServer } from "./connection.js";
import { watchMetrics } from "./dashboard.js";
import { showRouting } from "./routing.js";

startChat();
watchMetrics();
watchServer({ onExpertLoad: showRouting });
